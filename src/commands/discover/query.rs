//! go-discover's `key=value key="quoted value"` syntax. Errors quote no value, since one may be a token.

use std::collections::BTreeMap;

use regex_lite::{Captures, Regex};

use super::Error;

const MAX_BYTES: usize = 16 * 1024;
/// A longer unknown key is not shown, since it may be a token.
const LONGEST_KEY: usize = 24;

/// go-netaddrs has no shell to remove single quotes or backslashes, and documents make quotes curly. After a space, a
/// bare value has no `=`: that would be the next pair.
const PAIR: &str = r#"(?x) ^ "?(?<key>\w+)"? \s* = (?:
      \s* (?<double> "(?:[^"\\]|\\.)*" )
    | \s* (?: '(?<single>[^']*)' | \\+"(?<escaped>[^"\\]*)\\+" | [“‘](?<curly>[^”’]*)[”’] )
    | (?<bare>\S+)
    | \s+ (?<spaced>[^\s=]+)
) (?:\s+|$)"#;
const QUOTES: [char; 7] = ['"', '\'', '`', '“', '”', '‘', '’'];

/// The start of another pair, inside what was taken for a value.
const RUN_ON: &str = r"(?i)[,;&\s](provider|region|tag_name|api_token|address_type|vlan_label|kubeconfig|namespace|label_selector|field_selector|host_network)\s*=";

const MALFORMED: &str = r#"is not key=value or key="a value""#;
const BAD_QUOTING: &str = r#"has quotes that do not enclose its value; write key=value or key="a value""#;
const BAD_SEPARATOR: &str = "runs into the next; put only a space between items, and quotes around one value at a time";

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Query(BTreeMap<String, String>);

impl Query {
    pub fn parse(args: &[String]) -> Result<Self, Error> {
        let text = join(args);
        if text.len() > MAX_BYTES {
            return Err(Error::Query(format!("the query is over the limit of {MAX_BYTES} bytes")));
        }
        let [pair, run_on] = [PAIR, RUN_ON].map(|pattern| Regex::new(pattern).expect("a valid pattern"));
        let mut rest = text.trim();
        let mut pairs = BTreeMap::new();
        while !rest.is_empty() {
            let position = pairs.len() + 1;
            let mistake = |what| Error::Query(format!("item {position} of the query {what}"));
            let found = pair.captures(rest).ok_or_else(|| mistake(MALFORMED))?;
            let key = found["key"].to_lowercase();
            let value = value(&found).map_err(mistake)?;
            // A selector has commas and keys of its own, but the API server must not be sent a token.
            let is_selector = key.ends_with("_selector");
            let runs_on = if is_selector { value.contains("api_token=") } else { run_on.is_match(&value) };
            if runs_on {
                return Err(mistake(BAD_SEPARATOR));
            }
            if pairs.insert(key.clone(), value).is_some() {
                return Err(Error::Query(format!("key {} is given twice", shown(&key))));
            }
            rest = &rest[found[0].len()..];
        }
        Ok(Self(pairs))
    }

    /// An empty value is an absent one, as in go-discover.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    /// The values of `keys`, which are all that the provider has.
    pub fn only<const N: usize>(&self, keys: [&str; N]) -> Result<[Option<&str>; N], Error> {
        match self.0.keys().find(|key| *key != "provider" && !keys.contains(&key.as_str())) {
            Some(key) => {
                Err(Error::Query(format!("unknown key {}; this provider has {}", shown(key), keys.join(", "))))
            }
            None => Ok(keys.map(|key| self.get(key))),
        }
    }
}

/// go-netaddrs splits on spaces and leaves quotes in, and a shell does the opposite.
fn join(args: &[String]) -> String {
    let lost_its_quotes = |key: &str, value: &str| {
        let is_quoted = value.contains('"') || value.trim_start().starts_with(QUOTES);
        args.len() > 1 && !key.trim().eq_ignore_ascii_case("provider") && value.contains(' ') && !is_quoted
    };
    let requote = |arg: &String| match arg.split_once('=') {
        Some((key, value)) if lost_its_quotes(key, value) => format!("{key}={}", serde_json::Value::from(value)),
        _ => arg.clone(),
    };
    args.iter().map(requote).collect::<Vec<_>>().join(" ")
}

fn value(pair: &Captures<'_>) -> Result<String, &'static str> {
    let any = |groups: &[&str]| groups.iter().find_map(|group| pair.name(group)).map(|found| found.as_str());
    if let Some(quoted) = any(&["double"]) {
        return serde_json::from_str(quoted).map_err(|_| MALFORMED);
    }
    if let Some(literal) = any(&["single", "escaped", "curly"]) {
        return Ok(literal.into());
    }
    // Taken as part of the value, these would match nothing and say nothing.
    let bare = any(&["bare", "spaced"]).ok_or(MALFORMED)?;
    if bare.contains('"') || bare.starts_with(QUOTES) || bare.ends_with(QUOTES) {
        Err(BAD_QUOTING)
    } else if bare.ends_with([',', ';']) {
        Err(BAD_SEPARATOR)
    } else {
        Ok(bare.into())
    }
}

fn shown(key: &str) -> &str {
    if key.len() <= LONGEST_KEY { key } else { "(too long to show)" }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(args: &[&str]) -> Result<Query, String> {
        Query::parse(&args.iter().map(ToString::to_string).collect::<Vec<_>>()).map_err(|error| error.to_string())
    }

    #[test]
    fn a_query_reads_the_same_however_its_caller_split_it() {
        for args in [
            &[r#"provider=k8s label_selector="app in (a, b),tier=db""#][..],
            &["provider=k8s", r#"label_selector="app"#, "in", "(a,", r#"b),tier=db""#],
            &["provider=k8s", "label_selector=app in (a, b),tier=db"],
            &["provider=k8s", "label_selector='app", "in", "(a,", "b),tier=db'"],
            &["provider=k8s", "label_selector='app in (a, b),tier=db'"],
            &[r#"provider=\"k8s\" label_selector=\"app in (a, b),tier=db\""#],
            &["provider=‘k8s’ label_selector=“app in (a, b),tier=db”"],
            &[" Provider = k8s\t", "label_selector=\"app in (a, b),tier=db\"\r\n"],
        ] {
            let query = parse(args).unwrap();
            assert_eq!(
                [query.get("provider"), query.get("label_selector")],
                [Some("k8s"), Some("app in (a, b),tier=db")]
            );
        }
    }

    #[test]
    fn stray_quotes_and_separators_are_named_rather_than_joined_to_a_value() {
        for (item, mention) in [
            ("tag_name='web", "quotes"),
            ("tag_name=web'", "quotes"),
            ("tag_name=web\"", "quotes"),
            (r#"tag_name=\"web"#, "quotes"),
            (r"tag_name=\'web\'", "quotes"),
            ("tag_name=`web`", "quotes"),
            ("tag_name=web,", "a space between"),
            ("tag_name=web,region=us-ord", "a space between"),
            ("tag_name=web region=us-ord", "a space between"),
            ("label_selector=a=b,api_token=secret", "a space between"),
        ] {
            let message = parse(&["provider=linode", item]).unwrap_err();
            assert!(message.contains("item 2") && message.contains(mention), "{item}: {message}");
        }
        for (key, value) in [("tag_name", "o'brien"), ("tag_name", "env=a,b"), ("label_selector", "a=b,region=c")] {
            assert_eq!(parse(&[&format!("{key}={value}")]).unwrap().get(key), Some(value));
        }
    }

    #[test]
    fn a_malformed_item_is_named_by_position_and_never_quoted() {
        for item in ["secret", "tag_name=", "api_token=\"secret", "tag_name= region=secret"] {
            let message = parse(&[&format!("provider=linode {item}")]).unwrap_err();
            assert!(message.contains("item 2") && !message.contains("secret"), "{item}: {message}");
        }
        assert!(parse(&["region=a", "region=b"]).unwrap_err().contains("twice"));
    }
}
