//! Parses a template, and refuses what is wrong even in a branch that this machine would not take.

use gotmpl::TemplateError;
use gotmpl::parse::{BranchNode, Expr, ListNode, Node, Parser, PipeNode};

use super::{Fault, builtins, functions};

pub const MAX_NESTING: usize = 16;

pub fn parse(source: &str) -> Result<ListNode, Fault> {
    let list = tree(source)?;
    // The parser accepts a missing `end`, and stops without a word at a stray one. Either way, an action that is added
    // after the source does not come last in the tree.
    let last = |list: &ListNode| list.nodes.last().map_or(0, offset);
    let marked = last(&tree(&[source, " {{0}}"].concat())?);
    if marked < source.len() {
        return Err(Fault::mistake(
            marked,
            "each if, range and with needs exactly one end, and else needs one of them",
        ));
    }
    Checker { variables: vec!["$"], depth: 0, in_range: false }.list(&list)?;
    Ok(list)
}

fn tree(source: &str) -> Result<ListNode, Fault> {
    match Parser::new(source, "{{", "}}").and_then(Parser::parse) {
        Ok((list, definitions)) => match definitions.first() {
            Some(definition) => Err(named_template(definition.pos.offset)),
            None => Ok(list),
        },
        // The parser's own, higher limit on nesting has no place.
        Err(TemplateError::Parse { line: 0, .. }) => Err(too_deep(0)),
        Err(TemplateError::Lex { line, col, message, .. } | TemplateError::Parse { line, col, message, .. }) => {
            let start: usize = source.split_inclusive('\n').take(line.saturating_sub(1)).map(str::len).sum();
            let width: usize = source[start..].chars().take(col.saturating_sub(1)).map(char::len_utf8).sum();
            let is_misquoted = source.contains(['\'', '“']) || source.contains(r#"\""#);
            let hint = if is_misquoted { r#"; write strings in plain double quotes, like "eth1""# } else { "" };
            Err(Fault::mistake(start + width, message + hint))
        }
        Err(other) => Err(Fault::mistake(0, other.to_string())),
    }
}

pub fn offset(node: &Node) -> usize {
    let position = match node {
        Node::List(list) => list.pos,
        Node::Text(text) => text.pos,
        Node::Action(action) => action.pos,
        Node::If(block) | Node::Range(block) | Node::With(block) => block.pos,
        Node::Template(template) => template.pos,
        Node::Define(definition) => definition.pos,
        Node::Break(position) | Node::Continue(position) => *position,
    };
    position.offset
}

fn as_block(node: &Node) -> Option<&BranchNode> {
    match node {
        Node::If(block) | Node::Range(block) | Node::With(block) => Some(block),
        _ => None,
    }
}

/// Whether the node is, or holds, an action that prints.
pub fn can_print_a_value(node: &Node) -> bool {
    match as_block(node) {
        Some(block) => {
            [&block.body].into_iter().chain(&block.else_body).flat_map(|list| &list.nodes).any(can_print_a_value)
        }
        None => matches!(node, Node::Action(action) if action.pipe.decl.is_empty()),
    }
}

/// Whether a block has text or an `else` of its own, so that leaving it out leaves no gap in the text around it.
pub fn is_optional(node: &Node) -> bool {
    match as_block(node) {
        Some(block) => block.else_body.is_some() || block.body.nodes.iter().any(is_optional),
        None => matches!(node, Node::Text(text) if !text.text.is_empty()),
    }
}

#[derive(Clone)]
struct Checker<'a> {
    variables: Vec<&'a str>,
    depth: usize,
    in_range: bool,
}

impl<'a> Checker<'a> {
    fn list(mut self, list: &'a ListNode) -> Result<(), Fault> {
        for node in &list.nodes {
            match node {
                Node::Text(_) => {}
                Node::Action(action) => self.pipeline(&action.pipe)?,
                Node::If(block) | Node::With(block) => self.block(block, self.in_range)?,
                Node::Range(block) => self.block(block, true)?,
                Node::Break(_) | Node::Continue(_) if self.in_range => {}
                Node::Break(at) | Node::Continue(at) => {
                    return Err(Fault::mistake(at.offset, "break and continue need a range around them"));
                }
                Node::List(_) | Node::Template(_) | Node::Define(_) => return Err(named_template(offset(node))),
            }
        }
        Ok(())
    }

    fn block(&self, block: &'a BranchNode, body_in_range: bool) -> Result<(), Fault> {
        let mut inner = self.nested(block.pos.offset)?;
        inner.pipeline(&block.pipe)?;
        Self { in_range: body_in_range, ..inner.clone() }.list(&block.body)?;
        block.else_body.as_ref().map_or(Ok(()), |otherwise| inner.list(otherwise))
    }

    fn pipeline(&mut self, pipe: &'a PipeNode) -> Result<(), Fault> {
        for expression in pipe.commands.iter().flat_map(|command| &command.args) {
            self.expression(expression)?;
        }
        for name in &pipe.decl {
            if pipe.is_assign {
                self.variable(pipe.pos.offset, name)?;
            }
            self.variables.push(name);
        }
        Ok(())
    }

    fn expression(&self, expression: &'a Expr) -> Result<(), Fault> {
        let at = expression.pos().offset;
        match expression {
            Expr::Identifier(_, name) => function(at, name),
            Expr::Variable(_, name, _) => self.variable(at, name),
            Expr::Chain(_, inner, _) => self.expression(inner),
            Expr::Pipe(_, pipe) => self.nested(at)?.pipeline(pipe),
            _ => Ok(()),
        }
    }

    fn variable(&self, at: usize, name: &str) -> Result<(), Fault> {
        if self.variables.contains(&name) {
            return Ok(());
        }
        Err(Fault::mistake(at, format!("variable {name} is not declared here; write {name} := VALUE first")))
    }

    fn nested(&self, at: usize) -> Result<Self, Fault> {
        if self.depth == MAX_NESTING {
            return Err(too_deep(at));
        }
        Ok(Self { depth: self.depth + 1, ..self.clone() })
    }
}

fn function(at: usize, name: &str) -> Result<(), Fault> {
    let known = [functions::NAMES, builtins::NAMES].concat();
    if known.contains(&name) {
        return Ok(());
    }
    let known = known.join(", ");
    Err(Fault::mistake(
        at,
        format!("function {name:?} is not supported; put text in double quotes, or use one of: {known}"),
    ))
}

fn named_template(at: usize) -> Fault {
    Fault::mistake(at, "define, template and block are not supported; use a variable")
}

fn too_deep(at: usize) -> Fault {
    Fault::mistake(at, format!("blocks and parentheses can nest at most {MAX_NESTING} deep"))
}
