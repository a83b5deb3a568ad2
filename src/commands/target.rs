//! What `plan`, `explain` and `doctor` run with: the flags and token that they are given, or else the DaemonSet's.

mod token;

use clap::{ArgMatches, parser::ValueSource};
pub use token::TokenOwner;

use super::{
    installation::{self, Installation, Program, Variables},
    note, shell,
};
use crate::{
    kubernetes::Access,
    linode::{Connection, TokenError},
    settings::{Environment, Flags, Mistakes, Settings},
};

/// Flags that say how this command runs, not what the controller does.
const OWN_FLAGS: [&str; 5] = ["kubeconfig", "context", "master", "v", "logging-format"];

#[derive(Debug, clap::Args)]
#[group(id = "target")]
pub struct Args {
    /// Take flags from this DaemonSet, and add yours [default: the one in kube-system]
    #[arg(long, value_name = "NAMESPACE/NAME", help_heading = "Cluster", value_parser = installation::Name::parse)]
    daemonset: Option<installation::Name>,
    // Before `flags`, whose parser takes its values out of the matches.
    #[command(flatten)]
    given: GivenFlags,
    #[command(flatten)]
    flags: Flags,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Settings(#[from] Mistakes),
    #[error(transparent)]
    Search(#[from] installation::Error),
    #[error("DaemonSet {0} would not start with this program: {1}")]
    PodSettings(installation::Name, Mistakes),
    #[error(transparent)]
    Token(#[from] TokenError),
    #[error("no Linode API token: set LINODE_API_TOKEN. That of DaemonSet {0} is out of reach: {1}")]
    NoToken(installation::Name, String),
    #[error(
        "LINODE_URL is {ours}, but the token of DaemonSet {name} is meant for {theirs}, and is sent nowhere else. \
         Unset LINODE_URL, or set LINODE_API_TOKEN too"
    )]
    OtherApi { name: installation::Name, ours: String, theirs: String },
}

pub struct Target {
    pub settings: Settings,
    pub connection: Connection,
    pub token_owner: TokenOwner,
    /// Where the settings come from, unless they were given.
    pub origin: Option<Origin>,
}

pub struct Origin {
    pub installation: Box<Installation>,
    /// The container's arguments, with their variables expanded.
    pub arguments: Vec<String>,
    /// Flags that the settings have and the DaemonSet lacks.
    pub added: Vec<String>,
    /// The settings without them, unless they are invalid that way.
    pub as_running: Option<Settings>,
}

impl Args {
    /// Starts the log, and returns the way to the cluster.
    pub fn begin(&self) -> Result<Access, Error> {
        let (access, logging) = self.flags.of_command()?;
        logging.install(true);
        Ok(access)
    }

    /// With no `kube`, only what was given counts.
    pub async fn resolve(&self, kube: Option<&kube::Client>) -> Result<Target, Error> {
        let own = Environment::of_process();
        let has_flags = !self.given.0.is_empty() || own.get("LINODE_EXTERNAL_SUBNET").is_some();
        let wants_flags = self.daemonset.is_some() || !has_flags;
        let found = match kube {
            Some(kube) if wants_flags || !own.names_our_token() => installation::find(kube, self.daemonset.as_ref())
                .await?
                .map(|installation| (kube, Box::new(installation))),
            _ => None,
        };
        let Some((kube, installation)) = found else {
            let (settings, connection) = self.flags.resolve()?;
            let source = connection.token.source;
            note(format_args!("the token is yours, from {source}"));
            return Ok(Target { settings, connection, token_owner: TokenOwner::User(source), origin: None });
        };

        let mut variables = Variables::read(kube, &installation).await;
        let (connection, token_owner) = token::choose(&own, &installation, &mut variables).await?;
        if !wants_flags {
            let name = &installation.name;
            note(format_args!("using only the flags given here; --daemonset={name} would add them to its own"));
            return Ok(Target { settings: self.flags.settings(&own)?, connection, token_owner, origin: None });
        }
        let (mut settings, origin) = self.settings_of(installation, &variables)?;
        // The pod's way to the cluster is not this machine's.
        settings.access = self.flags.of_command()?.0;
        Ok(Target { settings, connection, token_owner, origin: Some(origin) })
    }

    fn settings_of(&self, installation: Box<Installation>, variables: &Variables) -> Result<(Settings, Origin), Error> {
        let environment = variables.environment();
        let arguments = variables.expand_arguments(installation.arguments());
        let with = |more: &[String]| Flags::from_arguments(&[&arguments, more].concat())?.settings(&environment);
        let runs_service = |more: &[String]| with(more).is_ok_and(|settings| settings.rules.controllers.service);

        let mut added = self.given.0.clone();
        // The Go CCM's * always includes service. Ours does only under --secure-port, which kOps leaves out.
        if installation.program == Program::Go
            && !runs_service(&added)
            && runs_service(&[&added[..], &["--secure-port=0".into()]].concat())
        {
            added.push("--controllers=*,service".into());
        }
        let name = &installation.name;
        let settings = with(&added).map_err(|mistakes| Error::PodSettings(name.clone(), mistakes))?;

        let shown = shell::line(installation.arguments());
        note(format_args!("flags and variables are those of DaemonSet {name} ({}): {shown}", installation.program));
        if !added.is_empty() {
            note(format_args!("added to them: {}", shell::line(&added)));
        }
        for (variable, why) in variables.unreadable() {
            note(format_args!("its {variable} counts as unset: {why}"));
        }
        let as_running = with(&[]).ok();
        Ok((settings, Origin { installation, arguments, added, as_running }))
    }
}

/// The controller's flags that were on the command line, each as `--name=value`.
#[derive(Debug)]
struct GivenFlags(Vec<String>);

impl clap::FromArgMatches for GivenFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut given = Vec::new();
        for flag in <Flags as clap::Args>::augment_args(clap::Command::new("")).get_arguments() {
            let id = flag.get_id().as_str();
            let Some(name) = flag.get_long().filter(|name| !OWN_FLAGS.contains(name)) else { continue };
            if matches.value_source(id) == Some(ValueSource::CommandLine) {
                let values = matches.get_raw(id).into_iter().flatten();
                given.extend(values.map(|value| format!("--{name}={}", value.display())));
            }
        }
        Ok(Self(given))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

/// It declares no flag of its own.
impl clap::Args for GivenFlags {
    fn augment_args(command: clap::Command) -> clap::Command {
        command
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        command
    }
}
