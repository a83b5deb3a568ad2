//! The `X-Filter` request header.

use std::{collections::BTreeSet, ops::RangeInclusive};

use serde_json::Value;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scalar<'a> {
    Number(u64),
    Text(&'a str),
    Flag(bool),
}

impl<'a> Scalar<'a> {
    pub fn from_json(json: &'a Value) -> Option<Self> {
        json.as_u64().map(Self::Number).or(json.as_str().map(Self::Text)).or(json.as_bool().map(Self::Flag))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Operator {
    Equal,
    NotEqual,
    Above,
    AtLeast,
    Below,
    AtMost,
    Contains,
}

pub enum Filter<'a> {
    All(Vec<Filter<'a>>),
    Any(Vec<Filter<'a>>),
    Test(&'a str, Operator, Scalar<'a>),
}

impl<'a> Filter<'a> {
    /// Fails with the API's reason when the filter is malformed or names a field outside `filterable`.
    pub fn parse(json: &'a Value, filterable: &[&str]) -> Result<Self, String> {
        let mut parts = vec![];
        for (key, value) in json.as_object().ok_or("Filter must be an object")? {
            match key.as_str() {
                "+order" if value == "asc" || value == "desc" => {}
                "+order_by" if filterable.iter().any(|field| value == field) => {}
                "+and" | "+or" => {
                    let members = value.as_array().ok_or(format!("{key} must be a list"))?;
                    let members = members.iter().map(|json| Self::parse(json, filterable)).collect::<Result<_, _>>()?;
                    parts.push(if key == "+and" { Self::All(members) } else { Self::Any(members) });
                }
                field if filterable.contains(&field) => match value.as_object() {
                    Some(tests) => {
                        for (name, operand) in tests {
                            parts.push(Self::Test(field, operator(name)?, scalar(operand)?));
                        }
                    }
                    None => parts.push(Self::Test(field, Operator::Equal, scalar(value)?)),
                },
                _ => return Err(format!("Cannot filter on {key}")),
            }
        }
        Ok(Self::All(parts))
    }

    /// `values` gives a row's values of a field. A list field matches when any of its values does.
    pub fn matches<'row>(&self, values: &impl Fn(&str) -> Vec<Scalar<'row>>) -> bool {
        match self {
            Self::All(parts) => parts.iter().all(|part| part.matches(values)),
            Self::Any(parts) => parts.iter().any(|part| part.matches(values)),
            Self::Test(field, operator, operand) => values(field).iter().any(|value| match operator {
                Operator::Equal => value == operand,
                Operator::NotEqual => value != operand,
                Operator::Above => value > operand,
                Operator::AtLeast => value >= operand,
                Operator::Below => value < operand,
                Operator::AtMost => value <= operand,
                Operator::Contains => matches!((value, operand), (Scalar::Text(a), Scalar::Text(b)) if a.contains(b)),
            }),
        }
    }

    /// A superset of the matching ids, where `lookup` has an index for enough of the equality tests.
    pub fn narrow(&self, lookup: &impl Fn(&str, Scalar) -> Option<BTreeSet<u64>>) -> Option<BTreeSet<u64>> {
        match self {
            Self::All(parts) => parts.iter().find_map(|part| part.narrow(lookup)),
            Self::Any(parts) => parts.iter().try_fold(BTreeSet::new(), |mut ids, part| {
                ids.extend(part.narrow(lookup)?);
                Some(ids)
            }),
            Self::Test(field, Operator::Equal, operand) => lookup(field, *operand),
            Self::Test(..) => None,
        }
    }

    /// A range that holds every matching value of a numeric field.
    pub fn bounds(&self, field: &str) -> RangeInclusive<u64> {
        match self {
            Self::All(parts) => (parts.iter().map(|part| part.bounds(field)))
                .fold(0..=u64::MAX, |a, b| *a.start().max(b.start())..=*a.end().min(b.end())),
            Self::Any(parts) => (parts.iter().map(|part| part.bounds(field)))
                .reduce(|a, b| *a.start().min(b.start())..=*a.end().max(b.end()))
                .unwrap_or(0..=u64::MAX),
            Self::Test(name, Operator::Equal, Scalar::Number(only)) if *name == field => *only..=*only,
            Self::Test(name, Operator::Above | Operator::AtLeast, Scalar::Number(low)) if *name == field => {
                *low..=u64::MAX
            }
            Self::Test(name, Operator::Below | Operator::AtMost, Scalar::Number(high)) if *name == field => 0..=*high,
            Self::Test(..) => 0..=u64::MAX,
        }
    }
}

fn operator(name: &str) -> Result<Operator, String> {
    Ok(match name {
        "+neq" => Operator::NotEqual,
        "+gt" => Operator::Above,
        "+gte" => Operator::AtLeast,
        "+lt" => Operator::Below,
        "+lte" => Operator::AtMost,
        "+contains" => Operator::Contains,
        _ => return Err(format!("Unknown operator {name}")),
    })
}

fn scalar(json: &Value) -> Result<Scalar<'_>, String> {
    Scalar::from_json(json).ok_or_else(|| format!("Cannot compare with {json}"))
}
