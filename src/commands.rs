//! The commands. All but `doctor --write` only read.

pub mod discover;
pub mod doctor;
pub mod dry_run;
pub mod explain;
mod installation;
pub mod plan;
pub mod section;
pub mod shell;
mod switch;
mod target;

use std::fmt::Display;

use comfy_table::{Table, presets};

pub struct Output {
    pub text: String,
    pub status: u8,
}

impl From<String> for Output {
    fn from(text: String) -> Self {
        Self { text, status: 0 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
}

impl Format {
    pub fn render<T: serde::Serialize>(self, report: &T, as_text: impl Fn(&T) -> String) -> String {
        match self {
            Self::Table => as_text(report),
            Self::Json => serde_json::to_string_pretty(report).expect("a report has only string keys") + "\n",
        }
    }
}

/// Tells the user something that is no part of the result.
pub fn note(text: impl Display) {
    crate::stderr::line(format_args!("note: {text}"));
}

/// Columns as kubectl prints them.
pub fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt() + "\n"
}

pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}
