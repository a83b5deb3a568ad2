//! Evaluates go-sockaddr templates: [`syntax`] parses and checks one, and [`evaluator`] runs it.

mod builtins;
mod evaluator;
mod functions;
mod syntax;
#[cfg(test)]
mod tests;
mod value;

use std::net::{IpAddr, SocketAddr};

use super::{Error, host::Host};

const MAX_LENGTH: usize = 4096;
/// How many characters an error shows on each side of the place.
const CONTEXT: usize = 100;

/// What went wrong, at which byte of the template.
struct Fault {
    at: usize,
    message: String,
    kind: fn(String) -> Error,
}

impl Fault {
    fn mistake(at: usize, message: impl Into<String>) -> Self {
        Self { at, message: message.into(), kind: Error::Template }
    }

    fn missing(at: usize, message: impl Into<String>) -> Self {
        Self { at, message: message.into(), kind: Error::Missing }
    }

    fn empty(at: usize) -> Self {
        Self::missing(at, "the result is empty: no address of this machine fits; correct this or raise --wait")
    }

    /// Quotes the line, with a caret under the place.
    fn into_error(self, source: &str) -> Error {
        let (before, after) = source.split_at(source.floor_char_boundary(self.at));
        let line = before.matches('\n').count() + 1;
        let before = before.rsplit('\n').next().unwrap_or_default();
        let column = before.chars().count();
        let indent = column.min(CONTEXT);
        let shown = before.chars().skip(column - indent).chain(after.chars().take_while(|&c| c != '\n').take(CONTEXT));
        let shown: String = shown.map(|c| if c.is_control() { ' ' } else { c }).collect();
        (self.kind)(format!("template:{line}:{}: {}\n  {shown}\n  {:indent$}^", column + 1, self.message, ""))
    }
}

/// One line of output, without its line ending.
pub fn render(source: &str, host: &Host) -> Result<String, Error> {
    let output = evaluate(source, host).map_err(|fault| fault.into_error(source))?;
    Ok(output.trim_end_matches(['\r', '\n']).to_owned())
}

fn evaluate(source: &str, host: &Host) -> Result<String, Fault> {
    if source.len() > MAX_LENGTH {
        return Err(Fault::mistake(MAX_LENGTH, format!("a template can be at most {MAX_LENGTH} bytes long")));
    }
    let run = |source: &str| evaluator::run(&syntax::parse(source)?, host);
    match (source.find("{{"), source.find("}}")) {
        (Some(open), close) if close.is_none_or(|close| open < close) => run(source),
        (_, Some(close)) if source.rfind("{{") < source.rfind("}}") => {
            Err(Fault::mistake(close, "this }} has no {{ before it"))
        }
        _ if is_addresses(source) => Ok(source.trim().to_owned()),
        // `sockaddr eval` and Nomad's `sockaddr` function supply the outermost braces.
        _ => run(&["{{", source, "}}"].concat()).map_err(|fault| Fault { at: fault.at.saturating_sub(2), ..fault }),
    }
}

/// A setting that takes a template usually takes fixed addresses too.
fn is_addresses(text: &str) -> bool {
    let mut parts = text.split(|c: char| c == ',' || c.is_whitespace()).filter(|part| !part.is_empty()).peekable();
    parts.peek().is_some() && parts.all(|part| part.parse::<IpAddr>().is_ok() || part.parse::<SocketAddr>().is_ok())
}
