//! The command that puts the Go CCM back, once this program runs in its place.

use k8s_openapi::api::{
    apps::v1::ControllerRevision,
    core::v1::{Container, PodSpec},
};
use kube::{Api, ResourceExt, api::ListParams};
use serde::{Deserialize, Serialize};

use super::{Args, Image, Swap, owner};
use crate::{
    commands::{
        installation::{GO_NAME, Installation},
        shell,
    },
    kubernetes,
    settings::Settings,
};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WayBack {
    daemon_set: String,
    /// What the command changes.
    owner: Option<String>,
    /// Why there is no command.
    obstacle: Option<String>,
    cautions: Vec<String>,
    command: Option<String>,
}

impl WayBack {
    /// `None` unless this program runs in the Go CCM's pod spec.
    pub async fn prepare(
        args: &Args,
        kube: &kube::Client,
        settings: &Settings,
        installation: &Installation,
    ) -> Option<Self> {
        if !installation.is_go_pod() || args.finds_go_ccm_in(installation) {
            return None;
        }
        let mut way = Self { daemon_set: installation.name.to_string(), ..Self::default() };
        let former = former_container(kube, installation).await;
        let image = former.as_ref().and_then(|former| Image::parse(former.image.as_deref()?).ok());
        if image.is_none() {
            way.cautions.push(
                "Its history shows no Go CCM. Set TAG to the version that you ran, and remove any flag that the Go \
                 CCM does not know."
                    .into(),
            );
        }
        let dropped = former.map_or_else(Vec::new, |former| newer_flags(&installation.arguments(), &former));
        if !dropped.is_empty() {
            way.cautions.push(format!(
                "The Go CCM ran without {}, and refuses flags that it does not know. Check that they go with the image.",
                shell::literal_line(&dropped)
            ));
        }
        if installation.updates_on_delete {
            way.cautions.push("Its updateStrategy is OnDelete, so delete each pod after the command.".into());
        }
        let swap = Swap {
            installation,
            image: image.unwrap_or_else(|| Image { repository: format!("linode/{GO_NAME}"), tag: shell::TAG.into() }),
            added: &[],
            dropped: &dropped,
            access: shell::pinned(&settings.access),
        };
        let commands = owner::find(args, kube, &settings.access, installation).await.and_then(|owner| {
            way.owner = Some(owner.to_string());
            way.cautions.extend(owner.caution());
            swap.commands(&owner)
        });
        way.cautions.extend(super::restorers(installation));
        match commands {
            Ok([command, _]) => way.command = Some(shell::line(command)),
            Err(obstacle) => way.obstacle = Some(obstacle),
        }
        Some(way)
    }

    pub fn caution(&mut self, caution: &str) {
        self.cautions.insert(0, caution.into());
    }

    pub fn text(&self) -> String {
        let mut lines = vec![format!("This program runs in the Go CCM's place, as DaemonSet {}.", self.daemon_set)];
        lines.extend(self.cautions.iter().map(|caution| format!("- {caution}")));
        lines.extend(self.obstacle.iter().map(|obstacle| format!("There is no command to go back. {obstacle}")));
        if let (Some(owner), Some(command)) = (&self.owner, &self.command) {
            lines.push(format!("\nTo go back, through {owner}:\n  {command}"));
        }
        lines.join("\n") + "\n"
    }
}

/// The container as it last ran the Go CCM, if the DaemonSet's history has that and the user may read it.
async fn former_container(kube: &kube::Client, installation: &Installation) -> Option<Container> {
    let api = Api::<ControllerRevision>::namespaced(kube.clone(), &installation.name.namespace);
    let mut revisions = kubernetes::call(api.list(&ListParams::default())).await.ok()?.items;
    let uid = installation.metadata.uid.as_ref()?;
    revisions.retain(|revision| revision.owner_references().iter().any(|owner| owner.uid == *uid));
    revisions.sort_by_key(|revision| revision.revision);
    revisions.iter().rev().find_map(|revision| {
        let pod = PodSpec::deserialize(revision.data.as_ref()?.0.pointer("/spec/template/spec")?).ok()?;
        let container = pod.containers.into_iter().find(|container| container.name == installation.container.name)?;
        container.image.as_ref()?.contains(GO_NAME).then_some(container)
    })
}

/// The flags that `former` did not have under any value, each as `--name=value`.
fn newer_flags(arguments: &[String], former: &Container) -> Vec<String> {
    let name = |flag: &str| flag.split('=').next().unwrap_or_default().to_owned();
    let known = Vec::from_iter(former.command.iter().chain(&former.args).flatten().map(|flag| name(flag)));
    let flags = flags(arguments).map(|words| words.join("="));
    flags.filter(|flag| !known.contains(&name(flag))).collect()
}

/// `dropped` has each flag as `--name=value`.
pub(super) fn without(arguments: &[String], dropped: &[String]) -> Vec<String> {
    flags(arguments).filter(|words| !dropped.contains(&words.join("="))).flatten().cloned().collect()
}

/// Each flag, with its value if that is a word of its own.
fn flags(arguments: &[String]) -> impl Iterator<Item = &[String]> {
    arguments.chunk_by(|_, next| !next.starts_with('-'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flag_that_came_after_the_go_ccm_goes_with_its_value() {
        let words = |line: &str| Vec::from_iter(line.split(' ').map(String::from));
        let former = Container { args: Some(words("--v=2 --vpc-names blue")), ..Container::default() };
        let now = words("--v 3 --prefer-networks vlan --vpc-names=green --trusted-node-cidrs=100.64.0.0/10");
        let dropped = newer_flags(&now, &former);
        assert_eq!(dropped, words("--prefer-networks=vlan --trusted-node-cidrs=100.64.0.0/10"));
        assert_eq!(without(&now, &dropped), words("--v 3 --vpc-names=green"));
    }
}
