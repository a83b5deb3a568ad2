use std::fmt;

use crate::commands::shell;

/// An image as the Go CCM's chart takes it, in two values that it joins with a colon.
#[derive(Clone, Debug)]
pub struct Image {
    pub repository: String,
    pub tag: String,
}

impl Image {
    /// A digest works too: whatever follows the last colon passes for the tag.
    pub fn parse(text: &str) -> Result<Self, String> {
        let is_plain = |part: &str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric())
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:@".contains(c))
        };
        match text.trim().rsplit_once(':') {
            Some((repository, tag)) if is_plain(repository) && is_plain(tag) && !tag.contains('/') => {
                Ok(Self { repository: repository.into(), tag: tag.into() })
            }
            _ => Err(format!("{text:?} is not an image with a tag, such as registry.example.com/linode-node-ccm:1.0")),
        }
    }

    /// No image is published, so there is no default.
    pub fn blank() -> Self {
        Self { repository: shell::REPOSITORY.into(), tag: shell::TAG.into() }
    }
}

impl fmt::Display for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.repository, self.tag)
    }
}
