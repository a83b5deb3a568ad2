//! The Services that the Go CCM would harm on going back, and the commands that prevent it.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::{
    commands::shell,
    kubernetes::Access,
    load_balancers::{
        model::{ANNOTATION_PREFIX, Service},
        rules::Harm,
    },
};

#[derive(Serialize)]
pub struct HarmedService {
    service: String,
    /// Each follows "the Go CCM would".
    effects: Vec<String>,
    /// It prevents each effect that does not itself say what to do.
    command: Option<String>,
}

impl HarmedService {
    pub fn new(service: &Service, harms: Vec<Harm>, access: &Access) -> Self {
        let mut changes = Vec::new();
        for (suffix, value) in harms.iter().flat_map(|harm| &harm.fix).collect::<BTreeMap<_, _>>() {
            changes.push(match value {
                Some(value) => format!("{ANNOTATION_PREFIX}{suffix}={value}"),
                None => format!("{ANNOTATION_PREFIX}{suffix}-"),
            });
        }
        let mut words = shell::kubectl(access);
        words.push(format!("--namespace={}", service.namespace));
        words.extend(["annotate", "--overwrite", "service", &service.name].map(String::from));
        let command = (!changes.is_empty()).then(|| shell::literal_line(words.iter().chain(&changes)));
        Self { service: service.to_string(), effects: harms.into_iter().map(|harm| harm.effect).collect(), command }
    }

    /// It ends in a blank line.
    pub fn text(&self) -> String {
        let mut text = format!("On going back, the Go CCM would harm Service {}. It would:\n", self.service);
        text.extend(self.effects.iter().map(|effect| format!("- {effect}.\n")));
        text.extend(self.command.iter().map(|command| format!("Before you go back, run:\n  {command}\n")));
        text + "\n"
    }
}
