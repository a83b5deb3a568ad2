//! The code blocks of a Markdown page.

use std::fs;

use anyhow::{Context, Result};

use crate::support::repository_path;

pub struct Block {
    /// The nearest one above it, without its `#`s.
    pub heading: String,
    language: String,
    pub text: String,
}

impl Block {
    pub fn runs_helm_or_kubectl(&self) -> bool {
        self.language == "sh" && (self.text.contains("helm ") || self.text.contains("kubectl "))
    }

    /// A file that the reader is to save names itself in a comment on its first line.
    pub fn file_name(&self) -> Option<&str> {
        let name = self.text.lines().next()?.strip_prefix("# ")?;
        (self.language == "yaml" && !name.contains(' ')).then_some(name)
    }
}

pub fn blocks(page: &str) -> Result<Vec<Block>> {
    let markdown = fs::read_to_string(repository_path(page)).with_context(|| format!("reading {page}"))?;
    let mut blocks = vec![];
    let mut heading = "";
    let mut lines = markdown.lines();
    while let Some(line) = lines.next() {
        if line.starts_with('#') {
            heading = line.trim_start_matches(['#', ' ']);
        } else if let Some(language) = line.trim().strip_prefix("```") {
            let text: Vec<_> = lines.by_ref().take_while(|line| line.trim() != "```").collect();
            blocks.push(Block { heading: heading.into(), language: language.into(), text: text.join("\n") });
        }
    }
    Ok(blocks)
}
