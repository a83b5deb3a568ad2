//! The keys of `sort`.

use std::cmp::Ordering;

use super::{
    host::{Address, Host},
    lookup, rfc,
};

/// An address with the facts that are too costly to work out at each comparison.
struct Entry {
    address: Address,
    is_default: bool,
    is_private: bool,
}

type Key = fn(&Entry, &Entry) -> Ordering;

const KEYS: &[(&str, Key)] = &[
    ("address", |a, b| within_family(a, b, a.address.ip().cmp(&b.address.ip()))),
    ("default", |a, b| b.is_default.cmp(&a.is_default)),
    ("name", |a, b| a.address.interface.cmp(&b.address.interface)),
    ("port", |_, _| Ordering::Equal),
    // Across families, go-sockaddr asks only whether the first is private.
    ("private", |a, b| (b.is_private && same_family(a, b)).cmp(&a.is_private)),
    ("size", |a, b| within_family(a, b, a.address.net.prefix_len().cmp(&b.address.net.prefix_len()))),
    ("type", |a, b| b.address.is_ipv4().cmp(&a.address.is_ipv4())),
];

/// Keys that order only the addresses of one family.
const WITHIN_FAMILY: [&str; 3] = ["address", "private", "size"];
const MAX_KEYS: usize = 16;
/// The time of an insertion sort grows with the square of this.
const MAX_INSERTION_SORTED: usize = 64;

/// Sorts by comma-separated keys, each with an optional sign. Ties keep their order.
pub fn by(keys: &str, list: Vec<Address>, host: &Host) -> Result<Vec<Address>, String> {
    let mut keys: Vec<_> = keys.split(',').map(|key| key.trim().to_lowercase()).collect();
    if keys.len() > MAX_KEYS {
        return Err(format!("sort takes at most {MAX_KEYS} keys"));
    }
    let is_short = list.len() <= MAX_INSERTION_SORTED;
    // With the families apart, every key is a total order.
    if !is_short && let Some(place) = keys.iter().position(|key| WITHIN_FAMILY.contains(&unsigned(key))) {
        keys.insert(place, "type".into());
    }
    let keys = (keys.iter().map(|key| Ok((lookup("sort key", KEYS, unsigned(key))?, key.starts_with('-')))))
        .collect::<Result<Vec<_>, String>>()?;
    let compare = |a: &Entry, b: &Entry| {
        let mut orders = keys.iter().map(|&(key, descending)| if descending { key(a, b).reverse() } else { key(a, b) });
        orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    };
    let entry = |a: Address| Entry { is_default: host.is_default(&a), is_private: rfc::is_private(&a.net), address: a };
    let mut entries: Vec<_> = list.into_iter().map(entry).collect();
    if is_short {
        // Across families the keys are not total orders, so the standard sort may panic and the result depends on the
        // algorithm. Go uses insertion sort for up to 12 items.
        for end in 1..entries.len() {
            let passed = entries[..end].iter().rev().take_while(|other| compare(&entries[end], other).is_lt()).count();
            entries[end - passed..=end].rotate_right(1);
        }
    } else {
        entries.sort_by(compare);
    }
    Ok(entries.into_iter().map(|entry| entry.address).collect())
}

fn unsigned(key: &str) -> &str {
    key.strip_prefix(['+', '-']).unwrap_or(key).trim()
}

fn same_family(a: &Entry, b: &Entry) -> bool {
    a.address.is_ipv4() == b.address.is_ipv4()
}

fn within_family(a: &Entry, b: &Entry, order: Ordering) -> Ordering {
    if same_family(a, b) { order } else { Ordering::Equal }
}
