//! Kubernetes label selectors, in the syntax of `kubectl get -l`.

use std::{collections::BTreeSet, str::FromStr};

use super::Labels;

const MAX_BYTES: usize = 4096;
/// Each one is tried on every Node.
const MAX_REQUIREMENTS: usize = 32;
const MAX_NAME_BYTES: usize = 63;
const MAX_PREFIX_BYTES: usize = 253;

/// Selects what meets all of its requirements. The default has none, and selects everything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LabelSelector(Vec<Requirement>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Requirement {
    key: Box<str>,
    test: Test,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Test {
    Present,
    Absent,
    In(BTreeSet<Box<str>>),
    /// Also met by a missing label.
    NotIn(BTreeSet<Box<str>>),
    Above(i64),
    Below(i64),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SelectorError {
    #[error("it is longer than {MAX_BYTES} bytes")]
    TooLong,
    #[error("it has more than {MAX_REQUIREMENTS} requirements")]
    TooMany,
    #[error("it has a comma with no requirement on one side")]
    StrayComma,
    #[error("{0:?} is none of KEY, !KEY, KEY=VALUE, KEY!=VALUE, KEY in (A, B) and KEY notin (A, B)")]
    Requirement(String),
    #[error("{0:?} is not a label key")]
    Key(String),
    #[error("{0:?} is not a label value, which has up to {MAX_NAME_BYTES} letters, digits, '-', '_' and '.'")]
    Value(String),
    #[error("{0:?} is not a whole number, which < and > need")]
    Number(String),
}

impl LabelSelector {
    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|requirement| requirement.test.passes(labels.get(&requirement.key)))
    }
}

impl Test {
    fn passes(&self, value: Option<&str>) -> bool {
        let number = || value?.parse::<i64>().ok();
        match self {
            Self::Present => value.is_some(),
            Self::Absent => value.is_none(),
            Self::In(values) => value.is_some_and(|value| values.contains(value)),
            Self::NotIn(values) => value.is_none_or(|value| !values.contains(value)),
            Self::Above(limit) => number().is_some_and(|number| number > *limit),
            Self::Below(limit) => number().is_some_and(|number| number < *limit),
        }
    }
}

impl FromStr for LabelSelector {
    type Err = SelectorError;

    fn from_str(text: &str) -> Result<Self, SelectorError> {
        if text.len() > MAX_BYTES {
            return Err(SelectorError::TooLong);
        }
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let mut inside_list = false;
        let ends_requirement = |character| {
            if matches!(character, '(' | ')') {
                inside_list = character == '(';
            }
            character == ',' && !inside_list
        };
        let requirements: Vec<_> = text.split(ends_requirement).map(requirement).collect::<Result<_, _>>()?;
        if requirements.len() > MAX_REQUIREMENTS {
            return Err(SelectorError::TooMany);
        }
        Ok(Self(requirements))
    }
}

fn requirement(text: &str) -> Result<Requirement, SelectorError> {
    let text = text.trim();
    if text.is_empty() {
        return Err(SelectorError::StrayComma);
    }
    if let Some(absent) = text.strip_prefix('!') {
        return Ok(Requirement { key: key(absent.trim())?, test: Test::Absent });
    }
    let end_of_key = text.find(|c: char| c.is_whitespace() || "=!<>(".contains(c)).unwrap_or(text.len());
    let (name, rest) = text.split_at(end_of_key);
    let rest = rest.trim();
    let test = if rest.is_empty() {
        Test::Present
    } else if let Some(other) = rest.strip_prefix("!=") {
        Test::NotIn([value(other)?].into())
    } else if let Some(wanted) = rest.strip_prefix("==").or(rest.strip_prefix('=')) {
        Test::In([value(wanted)?].into())
    } else if let Some(limit) = rest.strip_prefix('>') {
        Test::Above(number(limit)?)
    } else if let Some(limit) = rest.strip_prefix('<') {
        Test::Below(number(limit)?)
    } else {
        let unreadable = || SelectorError::Requirement(text.into());
        let (operator, list) = rest.strip_suffix(')').and_then(|rest| rest.split_once('(')).ok_or_else(unreadable)?;
        let values = list.split(',').map(value).collect::<Result<_, _>>()?;
        match &*operator.trim().to_ascii_lowercase() {
            "in" => Test::In(values),
            "notin" => Test::NotIn(values),
            _ => return Err(unreadable()),
        }
    };
    Ok(Requirement { key: key(name)?, test })
}

fn key(text: &str) -> Result<Box<str>, SelectorError> {
    if is_qualified_name(text) { Ok(text.into()) } else { Err(SelectorError::Key(text.into())) }
}

/// The form of a label's key, which other names in Kubernetes have too.
pub fn is_qualified_name(text: &str) -> bool {
    match text.split_once('/') {
        Some((prefix, name)) => is_prefix(prefix) && is_name(name),
        None => is_name(text),
    }
}

fn value(text: &str) -> Result<Box<str>, SelectorError> {
    let text = text.trim();
    if text.is_empty() || is_name(text) { Ok(text.into()) } else { Err(SelectorError::Value(text.into())) }
}

fn number(text: &str) -> Result<i64, SelectorError> {
    let text = text.trim();
    text.parse().map_err(|_| SelectorError::Number(text.into()))
}

/// The form of a label's value, and of its key after any prefix.
fn is_name(text: &str) -> bool {
    let alphanumeric = |character: char| character.is_ascii_alphanumeric();
    text.len() <= MAX_NAME_BYTES
        && text.starts_with(alphanumeric)
        && text.ends_with(alphanumeric)
        && text.chars().all(|character| alphanumeric(character) || "-_.".contains(character))
}

/// A DNS name in lower case.
fn is_prefix(text: &str) -> bool {
    text.len() <= MAX_PREFIX_BYTES
        && !text.contains(|character: char| character.is_ascii_uppercase() || character == '_')
        && text.split('.').all(is_name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels() -> Labels {
        Labels::from_iter([("pool", "edge"), ("example.com/pool-size", "12"), ("spare", ""), ("in", "notin")])
    }

    #[test]
    fn each_operator_selects_as_in_kubernetes() {
        for (text, selected) in [
            ("", true),
            (" \r\n", true),
            ("pool", true),
            ("poo", false),
            ("example.com/pool", false),
            ("!pool", false),
            ("! zone", true),
            ("pool=edge", true),
            ("pool == edge\r\n", true),
            ("pool=Edge", false),
            ("pool=edg", false),
            ("pool!=edge", false),
            ("zone != a", true),
            ("spare=", true),
            ("zone=", false),
            ("spare in ()", true),
            ("pool in (edge, dmz)", true),
            ("pool IN(dmz,edge)", true),
            ("pool in (dmz)", false),
            ("pool notin (dmz, edge)", false),
            ("zone notin (a)", true),
            ("in in (notin)", true),
            ("example.com/pool-size>9", true),
            ("example.com/pool-size > 12", false),
            ("example.com/pool-size<13", true),
            ("pool<13", false),
            ("pool in (edge, dmz),\n  !zone, spare", true),
            ("pool in (edge, dmz), zone", false),
        ] {
            assert_eq!(text.parse::<LabelSelector>().unwrap().matches(&labels()), selected, "{text:?}");
        }
    }

    #[test]
    fn a_mistake_is_named_and_never_selects_something_else() {
        let requirement = |text: &str| SelectorError::Requirement(text.into());
        for (text, error) in [
            ("pool: edge", requirement("pool: edge")),
            ("pool in edge", requirement("pool in edge")),
            ("pool in (edge, dmz", requirement("pool in (edge, dmz")),
            ("pool not in (edge)", requirement("pool not in (edge)")),
            ("pool=edge,", SelectorError::StrayComma),
            ("pool=\"edge\"", SelectorError::Value("\"edge\"".into())),
            ("pool=edge zone=a", SelectorError::Value("edge zone=a".into())),
            ("pool=edge\nzone=a", SelectorError::Value("edge\nzone=a".into())),
            ("pool in (edge dmz)", SelectorError::Value("edge dmz".into())),
            ("!pool=edge", SelectorError::Key("pool=edge".into())),
            ("=edge", SelectorError::Key(String::new())),
            ("Example.com/pool", SelectorError::Key("Example.com/pool".into())),
            ("pöol", SelectorError::Key("pöol".into())),
            ("size>=3", SelectorError::Number("=3".into())),
            (&["a"; MAX_REQUIREMENTS + 1].join(","), SelectorError::TooMany),
            (&"(".repeat(MAX_BYTES + 1), SelectorError::TooLong),
        ] {
            assert_eq!(text.parse::<LabelSelector>(), Err(error), "{text:?}");
        }
    }

    #[test]
    fn labels_are_equal_in_any_order() {
        assert_eq!(Labels::from_iter([("a", "1"), ("b", "2")]), Labels::from_iter([("b", "2"), ("a", "1")]));
    }
}
