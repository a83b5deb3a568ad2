//! What the expressions of a template give and take.

use gotmpl::parse::SmolStr;

use super::Fault;
use crate::addr::{attribute, host::Address};

#[derive(Clone)]
pub enum Value {
    Text(String),
    /// Go's `""` from a lookup that found no address. It can be tested, but not printed or passed on: as a pattern,
    /// it would match every interface.
    NotFound,
    Integer(i64),
    Bool(bool),
    Address(Address),
    List(Vec<Address>),
}

impl Value {
    pub const BYTES_PER_STEP: usize = 8;

    pub fn found(text: String) -> Self {
        if text.is_empty() { Self::NotFound } else { Self::Text(text) }
    }

    pub fn count(count: usize) -> Self {
        Self::Integer(count.try_into().unwrap_or(i64::MAX))
    }

    pub fn is_true(&self) -> bool {
        match self {
            Self::Text(text) => !text.is_empty(),
            Self::NotFound => false,
            Self::Integer(integer) => *integer != 0,
            Self::Bool(truth) => *truth,
            Self::Address(_) => true,
            Self::List(list) => !list.is_empty(),
        }
    }

    /// What it costs to make or copy this value.
    pub fn steps(&self) -> usize {
        match self {
            Self::Text(text) => 1 + text.len() / Self::BYTES_PER_STEP,
            Self::List(list) => 1 + list.len(),
            _ => 1,
        }
    }

    /// The fields of go-sockaddr's `IfAddr` that templates use. An empty path gives the value itself.
    pub fn field(&self, at: usize, path: &[SmolStr]) -> Result<Self, Fault> {
        let path = path.join(".");
        Ok(match (self, path.as_str()) {
            (_, "") => self.clone(),
            (Self::Address(address), "Name" | "Interface.Name") => Self::Text(attribute::name(address)),
            (Self::Address(address), "SockAddr" | "SockAddr.String") => Self::Text(attribute::string(address)),
            (Self::Address(address), "SockAddr.NetIP") => Self::Text(attribute::address(address)),
            (Self::List(list), "Len") => Self::count(list.len()),
            _ => {
                let fields = "an address has .Name, .SockAddr and .SockAddr.NetIP, and attr gives the rest";
                return Err(Fault::mistake(at, format!("{} has no field .{path}; {fields}", self.kind())));
            }
        })
    }

    fn kind(&self) -> &'static str {
        match self {
            Self::Text(_) | Self::NotFound => "a string",
            Self::Integer(_) => "an integer",
            Self::Bool(_) => "true or false",
            Self::Address(_) => "one address",
            Self::List(_) => "a list",
        }
    }
}

/// A value and the byte offset of the expression that gave it.
pub struct Operand {
    pub at: usize,
    pub value: Value,
}

impl Operand {
    /// Hands a string to `read`, and blames this operand if that fails.
    pub fn read<T>(self, read: impl FnOnce(&str) -> Result<T, String>) -> Result<T, Fault> {
        match &self.value {
            Value::Text(text) => read(text).map_err(|message| Fault::mistake(self.at, message)),
            Value::NotFound => Err(Fault::empty(self.at)),
            _ => Err(self.is_not("a quoted string")),
        }
    }

    pub fn integer(&self) -> Result<i64, Fault> {
        match self.value {
            Value::Integer(integer) => Ok(integer),
            _ => Err(self.is_not("an integer without quotes")),
        }
    }

    pub fn list(self) -> Result<Vec<Address>, Fault> {
        match self.value {
            Value::List(list) => Ok(list),
            _ => Err(self.is_not("a list of addresses, such as GetAllInterfaces gives")),
        }
    }

    pub fn printed(self) -> Result<String, Fault> {
        match self.value {
            Value::Text(text) => Ok(text),
            Value::NotFound => Err(Fault::empty(self.at)),
            Value::Integer(integer) => Ok(integer.to_string()),
            Value::Bool(truth) => Ok(truth.to_string()),
            Value::Address(_) | Value::List(_) => Err(Fault::mistake(
                self.at,
                format!(r#"{} cannot be printed; add | attr "address""#, self.value.kind()),
            )),
        }
    }

    pub fn is_not(&self, wanted: &str) -> Fault {
        Fault::mistake(self.at, format!("this is {}; expected {wanted}", self.value.kind()))
    }
}

pub struct Call<'a> {
    pub at: usize,
    pub name: &'a str,
    /// A piped value comes last.
    pub arguments: Vec<Operand>,
}

impl Call<'_> {
    pub fn expect<const N: usize>(self, parameters: [&str; N]) -> Result<[Operand; N], Fault> {
        self.arguments.try_into().map_err(|given: Vec<_>| {
            let wanted = if N == 0 { "no arguments".to_owned() } else { parameters.join(" ") };
            Fault::mistake(self.at, format!("{} takes {wanted}, but got {}", self.name, given.len()))
        })
    }
}
