//! go-sockaddr's functions.

use super::{
    Fault,
    value::{Call, Operand, Value},
};
use crate::addr::{
    attribute::{self, ATTRIBUTES, IDENTITIES},
    filter::{self, SELECTORS, those},
    host::{Address, Host},
    lookup,
    math::OPERATIONS,
    rfc, sort,
};

/// A `join` used as the separator of another multiplies the text.
const MAX_JOINED: usize = 1 << 20;

/// What a call that may compile a regular expression counts for.
const PATTERN_STEPS: usize = 1000;

pub const NAMES: &[&str] = &[
    "GetAllInterfaces",
    "GetDefaultInterfaces",
    "GetPrivateInterfaces",
    "GetPublicInterfaces",
    "GetPrivateIP",
    "GetPrivateIPs",
    "GetPublicIP",
    "GetPublicIPs",
    "GetInterfaceIP",
    "GetInterfaceIPs",
    "include",
    "exclude",
    "sort",
    "unique",
    "limit",
    "offset",
    "math",
    "attr",
    "join",
];

/// What a call costs beyond its arguments and its result.
pub fn steps(name: &str, host: &Host) -> usize {
    match name {
        "include" | "exclude" => PATTERN_STEPS,
        _ if name.starts_with("Get") => PATTERN_STEPS + host.addresses.len(),
        _ => 0,
    }
}

pub fn call(call: Call, host: &Host) -> Result<Value, Fault> {
    let name = call.name;
    match name {
        "include" | "exclude" => {
            let [selector, value, list] = call.expect(["SELECTOR", "VALUE", "LIST"])?;
            let (select, list) = (selector.read(|text| lookup("selector", SELECTORS, text))?, list.list()?);
            value.read(|value| select(value, &list, name == "include")).map(Value::List)
        }
        "sort" => {
            let [keys, list] = call.expect(["KEYS", "LIST"])?;
            let list = list.list()?;
            keys.read(|keys| sort::by(keys, list, host)).map(Value::List)
        }
        "math" => {
            let [operation, value, list] = call.expect(["OPERATION", "VALUE", "LIST"])?;
            let (apply, list) = (operation.read(|text| lookup("operation", OPERATIONS, text))?, list.list()?);
            value.read(|value| apply(value, list)).map(Value::List)
        }
        "attr" => {
            let [attribute, subject] = call.expect(["ATTRIBUTE", "LIST"])?;
            let list = match subject.value {
                Value::Address(address) => vec![address],
                _ => subject.list()?,
            };
            Ok(Value::found(attributes(attribute, list.iter().take(1))?.concat()))
        }
        "unique" => unique(call.expect(["ATTRIBUTE", "LIST"])?),
        "limit" => limit(call.expect(["COUNT", "LIST"])?),
        "offset" => offset(call.expect(["COUNT", "LIST"])?),
        "join" => join(call.expect(["ATTRIBUTE", "SEPARATOR", "LIST"])?),
        _ => source(call, host),
    }
}

/// The `Get…` functions. They differ in small ways, such as whether an interface must be up, as in go-sockaddr.
fn source(call: Call, host: &Host) -> Result<Value, Fault> {
    let Call { at, name, .. } = call;
    let all = &host.addresses;
    let forwardable = |a: &Address| rfc::is_forwardable(&a.net);
    let private = |a: &Address| rfc::is_private(&a.net);
    let sorted = |keys, list| sort::by(keys, list, host).map_err(|message| Fault::mistake(at, message));
    let usable = |is_private| {
        sorted("default,type,size", those(all, |a| a.is_up() && forwardable(a) && private(a) == is_private))
    };
    let first = |list: Vec<Address>| Value::found(list.first().map(attribute::address).unwrap_or_default());
    let every = |list: Vec<Address>| Value::found(list.iter().map(attribute::address).collect::<Vec<_>>().join(" "));
    let named = |call: Call| {
        let [pattern] = call.expect(["PATTERN"])?;
        sorted("type,size", pattern.read(|pattern| filter::by_name(pattern, all, true))?)
    };
    let value = match name {
        "GetInterfaceIP" => return Ok(first(those(&named(call)?, forwardable))),
        "GetInterfaceIPs" => return Ok(every(named(call)?)),
        "GetAllInterfaces" => Value::List(all.clone()),
        "GetDefaultInterfaces" if host.default_interface.is_none() => {
            return Err(Fault::missing(at, "this machine has no IPv4 default route through a gateway"));
        }
        "GetDefaultInterfaces" => Value::List(those(all, |a| host.is_default(a))),
        "GetPrivateInterfaces" => Value::List(usable(true)?),
        "GetPublicInterfaces" => Value::List(usable(false)?),
        "GetPrivateIP" => first(usable(true)?),
        "GetPublicIP" => first(usable(false)?),
        "GetPrivateIPs" => every(sorted("type,size", those(all, |a| private(a) && forwardable(a)))?),
        "GetPublicIPs" => every(sorted("type,size", those(all, |a| !private(a)))?),
        _ => unreachable!("{name} is in NAMES, so it has an arm"),
    };
    call.expect([]).map(|[]| value)
}

/// Drops only neighbouring repeats, like uniq(1).
fn unique([attribute, list]: [Operand; 2]) -> Result<Value, Fault> {
    let (identity, mut list) = (attribute.read(|text| lookup("attribute", IDENTITIES, text))?, list.list()?);
    list.dedup_by_key(|address| identity(address));
    Ok(Value::List(list))
}

fn limit([count, list]: [Operand; 2]) -> Result<Value, Fault> {
    let count =
        usize::try_from(count.integer()?).map_err(|_| Fault::mistake(count.at, "a limit cannot be negative"))?;
    Ok(Value::List(list.list()?.into_iter().take(count).collect()))
}

/// A negative count keeps that many from the end.
fn offset([count, list]: [Operand; 2]) -> Result<Value, Fault> {
    let (offset, mut list) = (count.integer()?, list.list()?);
    let length = list.len();
    let distance = (usize::try_from(offset.unsigned_abs()).ok().filter(|&distance| distance <= length))
        .ok_or_else(|| Fault::missing(count.at, format!("offset {offset} is past the end of a list of {length}")))?;
    Ok(Value::List(list.split_off(if offset < 0 { length - distance } else { distance })))
}

fn join([attribute, separator, list]: [Operand; 3]) -> Result<Value, Fault> {
    let parts = attributes(attribute, list.list()?.iter())?;
    separator.read(|separator| {
        if parts.iter().map(|part| part.len() + separator.len()).sum::<usize>() > MAX_JOINED {
            return Err(format!("join can give at most {MAX_JOINED} bytes; shorten the separator or the list"));
        }
        Ok(Value::found(parts.join(separator)))
    })
}

fn attributes<'a>(name: Operand, list: impl Iterator<Item = &'a Address>) -> Result<Vec<String>, Fault> {
    name.read(|name| {
        let attribute = lookup("attribute", ATTRIBUTES, name)?;
        let lacking =
            |a: &Address| format!(r#"{} has no {name:?}; choose the other family with include "type""#, a.ip());
        list.map(|address| attribute(address).ok_or_else(|| lacking(address))).collect()
    })
}
