//! Runs a checked template as Go's text/template does, except that a missing address is a failure.

use std::ops::ControlFlow;

use gotmpl::parse::{BranchNode, Expr, ListNode, Node, Number, PipeNode};

use super::{
    Fault, builtins, functions, syntax,
    value::{Call, Operand, Value},
};
use crate::addr::host::Host;

/// Loops multiply work, so all of it is counted. See [`Value::steps`] and [`functions::steps`].
const MAX_STEPS: usize = 1_000_000;

enum Jump {
    Break,
    Continue,
}

type Flow = Result<ControlFlow<Jump>, Fault>;

struct Evaluator<'a> {
    host: &'a Host,
    /// Innermost last.
    variables: Vec<(&'a str, Value)>,
    output: String,
    steps: usize,
    loop_depth: usize,
    /// An action has printed, or a block with an `else` has chosen fixed text in its place.
    has_result: bool,
}

pub fn run(template: &ListNode, host: &Host) -> Result<String, Fault> {
    let all = Value::List(host.addresses.clone());
    let variables = vec![("$", all.clone())];
    let mut evaluator =
        Evaluator { host, variables, output: String::new(), steps: 0, loop_depth: 0, has_result: false };
    // The checks of `syntax` leave no jump outside a loop.
    let _ = evaluator.list(template, &all)?;
    match template.nodes.iter().find(|node| syntax::can_print_a_value(node)) {
        Some(node) if !evaluator.has_result => Err(Fault::empty(syntax::offset(node))),
        _ if evaluator.output.trim().is_empty() => Err(Fault::empty(0)),
        _ => Ok(evaluator.output),
    }
}

impl<'a> Evaluator<'a> {
    fn list(&mut self, list: &'a ListNode, dot: &Value) -> Flow {
        let outer = self.variables.len();
        let mut flow = ControlFlow::Continue(());
        for node in &list.nodes {
            let before = self.output.len();
            flow = self.node(node, dot)?;
            let printed = self.output.len() - before;
            self.spend(syntax::offset(node), 1 + printed / Value::BYTES_PER_STEP)?;
            // Inside a loop, an `if` that prints nothing is a filter.
            let leaves_gap = || self.loop_depth == 0 && syntax::can_print_a_value(node) && !syntax::is_optional(node);
            if printed == 0 && leaves_gap() {
                return Err(Fault::empty(syntax::offset(node)));
            }
            if flow.is_break() {
                break;
            }
        }
        self.variables.truncate(outer);
        Ok(flow)
    }

    fn node(&mut self, node: &'a Node, dot: &Value) -> Flow {
        match node {
            Node::Text(node) => self.output.push_str(&node.text),
            Node::Action(action) => {
                let result = self.pipeline(&action.pipe, dot)?;
                if action.pipe.decl.is_empty() {
                    self.output.push_str(&result.printed()?);
                    self.has_result = true;
                } else {
                    self.bind(&action.pipe, &[&result.value]);
                }
            }
            Node::If(block) | Node::With(block) | Node::Range(block) => {
                let outer = self.variables.len();
                let subject = self.pipeline(&block.pipe, dot)?;
                let flow = match node {
                    Node::Range(_) => self.range(block, subject, dot),
                    Node::With(_) => self.branch(block, &subject.value, &subject.value, dot),
                    _ => self.branch(block, &subject.value, dot, dot),
                };
                self.variables.truncate(outer);
                return flow;
            }
            Node::Break(_) => return Ok(ControlFlow::Break(Jump::Break)),
            Node::Continue(_) => return Ok(ControlFlow::Break(Jump::Continue)),
            Node::List(_) | Node::Template(_) | Node::Define(_) => unreachable!("`syntax` refuses these"),
        }
        Ok(ControlFlow::Continue(()))
    }

    fn branch(&mut self, block: &'a BranchNode, condition: &Value, inner_dot: &Value, dot: &Value) -> Flow {
        self.bind(&block.pipe, &[condition, condition]);
        let (taken, dot) = match &block.else_body {
            _ if condition.is_true() => (&block.body, inner_dot),
            Some(otherwise) => (otherwise, dot),
            None => return Ok(ControlFlow::Continue(())),
        };
        let is_fixed_choice = block.else_body.is_some() && !taken.nodes.iter().any(syntax::can_print_a_value);
        let before = self.output.len();
        let flow = self.list(taken, dot);
        self.has_result |= is_fixed_choice && !self.output[before..].trim().is_empty();
        flow
    }

    fn range(&mut self, block: &'a BranchNode, subject: Operand, dot: &Value) -> Flow {
        let addresses = subject.list()?;
        if addresses.is_empty() {
            return self.branch(block, &Value::List(addresses), dot, dot);
        }
        let outer = self.variables.len();
        self.loop_depth += 1;
        for (index, address) in (0..).zip(addresses) {
            let element = Value::Address(address);
            self.bind(&block.pipe, &[&Value::Integer(index), &element]);
            let flow = self.list(&block.body, &element)?;
            self.variables.truncate(outer);
            if let ControlFlow::Break(Jump::Break) = flow {
                break;
            }
        }
        self.loop_depth -= 1;
        Ok(ControlFlow::Continue(()))
    }

    /// Gives the pipeline's last variable the last value, and so on backwards: a lone one gets a loop's element.
    fn bind(&mut self, pipe: &'a PipeNode, values: &[&Value]) {
        for (name, &value) in pipe.decl.iter().rev().zip(values.iter().rev()) {
            match self.variable(name).filter(|_| pipe.is_assign) {
                Some(variable) => variable.clone_from(value),
                None => self.variables.push((name, value.clone())),
            }
        }
    }

    fn variable(&mut self, name: &str) -> Option<&mut Value> {
        self.variables.iter_mut().rfind(|(known, _)| *known == name).map(|(_, value)| value)
    }

    /// Each command's result becomes the last argument of the next.
    fn pipeline(&mut self, pipe: &PipeNode, dot: &Value) -> Result<Operand, Fault> {
        let mut piped = None;
        for (head, rest) in pipe.commands.iter().filter_map(|command| command.args.split_first()) {
            let mut arguments = Vec::new();
            for expression in rest {
                let argument = self.operand(expression, Vec::new(), dot)?;
                let is_decisive = matches!(head, Expr::Identifier(_, name) if builtins::decides(name, &argument.value));
                arguments.push(argument);
                if is_decisive {
                    break;
                }
            }
            arguments.extend(piped);
            piped = Some(self.operand(head, arguments, dot)?);
        }
        piped.ok_or_else(|| Fault::mistake(pipe.pos.offset, "empty pipeline"))
    }

    fn operand(&mut self, expression: &Expr, arguments: Vec<Operand>, dot: &Value) -> Result<Operand, Fault> {
        let at = expression.pos().offset;
        let value = match expression {
            Expr::Identifier(_, name) if builtins::NAMES.contains(&name.as_str()) => {
                builtins::call(Call { at, name, arguments })?
            }
            Expr::Identifier(_, name) => {
                self.spend(at, functions::steps(name, self.host))?;
                functions::call(Call { at, name, arguments }, self.host)?
            }
            _ if !arguments.is_empty() => return Err(Fault::mistake(at, "only a function can take arguments")),
            Expr::Dot(_) => dot.clone(),
            Expr::Field(_, path) => dot.field(at, path)?,
            Expr::Variable(_, name, path) => self.variable(name).expect("`syntax` checks names").field(at, path)?,
            Expr::Chain(_, inner, path) => self.operand(inner, Vec::new(), dot)?.value.field(at, path)?,
            Expr::Pipe(_, pipe) => self.pipeline(pipe, dot)?.value,
            Expr::String(_, text) => Value::Text(text.to_string()),
            Expr::Number(_, Number::Int(integer)) => Value::Integer(*integer),
            Expr::Bool(_, truth) => Value::Bool(*truth),
            _ => return Err(Fault::mistake(at, "only strings, 64-bit integers, true and false are supported")),
        };
        self.spend(at, value.steps())?;
        Ok(Operand { at, value })
    }

    fn spend(&mut self, at: usize, steps: usize) -> Result<(), Fault> {
        self.steps += steps;
        if self.steps > MAX_STEPS {
            return Err(Fault::mistake(at, format!("a template can take at most {MAX_STEPS} steps; use fewer loops")));
        }
        Ok(())
    }
}
