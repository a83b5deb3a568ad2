//! Tables and properties for the rules.

/// One test per row: a claim, a scene, and what [`Scene::outcome`] or the named method says of it.
macro_rules! table {
    (by $view:ident; $($claim:ident: $scene:expr => $expected:expr;)+) => {
        $(#[test]
        fn $claim() {
            assert_eq!($scene.$view(), $expected);
        })+
    };
    ($($rows:tt)+) => { table! { by outcome; $($rows)+ } };
}

pub(crate) use table;

mod advice;
mod candidates;
mod change;
mod corrections;
mod generate;
mod go_ccm;
mod lifecycle;
mod matching;
mod membership;
mod networks;
mod order;
mod problem;
mod properties;
pub mod scene;

use scene::*;
