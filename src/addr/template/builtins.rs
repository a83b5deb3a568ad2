//! The functions that Go gives every template.

use std::cmp::Ordering;

use super::{
    Fault,
    value::{Call, Operand, Value},
};

pub const NAMES: &[&str] = &["and", "or", "not", "eq", "ne", "lt", "le", "gt", "ge", "len", "index", "print", "printf"];

pub fn call(call: Call) -> Result<Value, Fault> {
    match call.name {
        "and" | "or" => first_decisive(call),
        "not" => call.expect(["VALUE"]).map(|[operand]| Value::Bool(!operand.value.is_true())),
        "eq" => equals_any(&call),
        "ne" => ordered(call, Ordering::is_ne),
        "lt" => ordered(call, Ordering::is_lt),
        "le" => ordered(call, Ordering::is_le),
        "gt" => ordered(call, Ordering::is_gt),
        "ge" => ordered(call, Ordering::is_ge),
        "len" => length(call.expect(["VALUE"])?),
        "index" => index(call.expect(["LIST", "POSITION"])?),
        "print" => print(call),
        _ => printf(call),
    }
}

/// Whether this argument settles the function, so that those after it must not be evaluated.
pub fn decides(name: &str, argument: &Value) -> bool {
    name == if argument.is_true() { "or" } else { "and" }
}

fn first_decisive(Call { at, name, arguments }: Call) -> Result<Value, Fault> {
    let chosen = arguments.iter().find(|argument| decides(name, &argument.value)).or(arguments.last());
    chosen.map(|operand| operand.value.clone()).ok_or_else(|| Fault::mistake(at, format!("{name} takes VALUE...")))
}

fn equals_any(call: &Call) -> Result<Value, Fault> {
    let Some((first, others)) = call.arguments.split_first().filter(|(_, others)| !others.is_empty()) else {
        return Err(Fault::mistake(call.at, "eq takes two values or more"));
    };
    for other in others {
        if compare(first, other)?.is_eq() {
            return Ok(Value::Bool(true));
        }
    }
    Ok(Value::Bool(false))
}

fn ordered(call: Call, holds: fn(Ordering) -> bool) -> Result<Value, Fault> {
    let [left, right] = call.expect(["VALUE", "VALUE"])?;
    Ok(Value::Bool(holds(compare(&left, &right)?)))
}

fn compare(left: &Operand, right: &Operand) -> Result<Ordering, Fault> {
    match (&left.value, &right.value) {
        (Value::Integer(left), Value::Integer(right)) => Ok(left.cmp(right)),
        (Value::Bool(left), Value::Bool(right)) => Ok(left.cmp(right)),
        _ => match (text(left), text(right)) {
            (Some(left), Some(right)) => Ok(left.cmp(right)),
            _ => Err(right.is_not("two strings or two integers to compare")),
        },
    }
}

fn text(operand: &Operand) -> Option<&str> {
    match &operand.value {
        Value::Text(text) => Some(text),
        Value::NotFound => Some(""),
        _ => None,
    }
}

fn length([operand]: [Operand; 1]) -> Result<Value, Fault> {
    match text(&operand) {
        Some(text) => Ok(Value::count(text.len())),
        None => Ok(Value::count(operand.list()?.len())),
    }
}

fn index([list, position]: [Operand; 2]) -> Result<Value, Fault> {
    let (list, at) = (list.list()?, position.at);
    let position =
        usize::try_from(position.integer()?).map_err(|_| Fault::mistake(at, "an index cannot be negative"))?;
    match list.get(position) {
        Some(address) => Ok(Value::Address(address.clone())),
        None => Err(Fault::missing(at, format!("index {position} is past the end of a list of {}", list.len()))),
    }
}

/// Go puts a space between two values when neither is a string.
fn print(call: Call) -> Result<Value, Fault> {
    let mut output = String::new();
    let mut after_text = true;
    for operand in call.arguments {
        let is_text = text(&operand).is_some();
        if !is_text && !after_text {
            output.push(' ');
        }
        output.push_str(&operand.printed()?);
        after_text = is_text;
    }
    Ok(Value::Text(output))
}

/// Where Go would print a complaint such as `%!s(MISSING)` into the result, this fails.
fn printf(call: Call) -> Result<Value, Fault> {
    let mistake = |message| Fault::mistake(call.at, message);
    let mut arguments = call.arguments.into_iter();
    let format = arguments.next().ok_or_else(|| mistake("printf takes FORMAT and a value for each verb"))?;
    let format = format.read(|text| Ok(text.to_owned()))?;
    let mut output = String::new();
    let mut rest = format.as_str();
    while let Some((literal, tail)) = rest.split_once('%') {
        output.push_str(literal);
        let mut next = || arguments.next().ok_or_else(|| mistake("printf has more verbs than values"));
        output.push_str(&match tail.chars().next() {
            Some('%') => "%".to_owned(),
            Some('d') => next()?.integer()?.to_string(),
            Some('s') => next()?.read(|text| Ok(text.to_owned()))?,
            Some('v') => next()?.printed()?,
            _ => return Err(mistake("printf supports only %s, %d, %v and %%")),
        });
        rest = &tail[1..];
    }
    match arguments.next() {
        Some(extra) => Err(Fault::mistake(extra.at, "printf has no verb for this value")),
        None => Ok(Value::Text(output + rest)),
    }
}
