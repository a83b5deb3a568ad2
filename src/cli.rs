//! The command line: results on stdout, messages on stderr.

use std::{io::Write, process::ExitCode};

use clap::{Arg, CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::{
    addr, causes,
    commands::{Output, discover, doctor, explain, plan},
    runtime::process,
    settings::Flags,
    stderr,
};

/// go-netaddrs refuses a longer message.
const MAX_DISCOVER_MESSAGE_BYTES: usize = 1000;
const USAGE_ERROR: u8 = 2;

/// Kubernetes cloud-controller-manager for Linode. With no command, runs the controller.
#[derive(Parser)]
#[command(
    version,
    args_override_self = true,
    args_conflicts_with_subcommands = true,
    after_help = "\
--help lists the controller's flags and variables.

Example:
  LINODE_API_TOKEN=... linode-node-ccm --kubeconfig ~/.kube/config --prefer-networks=vlan",
    after_long_help = "\
Environment: LINODE_API_TOKEN or LINODE_API_TOKEN_FILE, LINODE_URL, LINODE_API_VERSION, LINODE_CA,
LINODE_REQUEST_TIMEOUT_SECONDS, LINODE_EXTERNAL_SUBNET, LINODE_REGION, LINODE_HOSTNAME_ONLY_INGRESS, SSL_CERT_DIR

Example:
  LINODE_API_TOKEN=... linode-node-ccm --kubeconfig ~/.kube/config --prefer-networks=vlan"
)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    flags: Flags,
}

#[derive(Subcommand)]
enum Command {
    Explain(explain::Args),
    Plan(plan::Args),
    Doctor(doctor::Args),
    Addr(addr::Args),
    Discover(discover::Args),
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(linode-node-ccm completions bash)")]
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

pub fn main() -> ExitCode {
    std::panic::set_hook(Box::new(|panic| {
        stderr::line(panic);
        stderr::flush();
    }));
    let Cli { command, flags } = match parse() {
        Ok(cli) => cli,
        Err(mistake) if mistake.use_stderr() => return fail(&mistake.to_string(), USAGE_ERROR),
        Err(help) => help.exit(),
    };
    // For these, 1 is a result: there are changes, or a check has failed.
    let failure =
        if matches!(command, Some(Command::Plan(_) | Command::Explain(_) | Command::Doctor(_))) { 2 } else { 1 };
    let limit = if matches!(command, Some(Command::Discover(_))) { MAX_DISCOVER_MESSAGE_BYTES } else { usize::MAX };
    match run(command, &flags).and_then(|output| print(&output)) {
        Ok(status) => status.into(),
        Err(error) => {
            // Before it is cut, since the rest of a token would no longer look like one.
            let message = stderr::redact(&causes(&*error)).into_owned();
            fail(&format!("error: {}", &message[..message.floor_char_boundary(limit)]), failure)
        }
    }
}

fn parse() -> Result<Cli, clap::Error> {
    // The controller's flags would fill several screens, so only `--help` lists them, and `-h` does not.
    let controller = <Flags as clap::Args>::augment_args(clap::Command::new(""));
    let is_controllers = |flag: &Arg| {
        let heading = flag.get_help_heading();
        controller.get_arguments().any(|it| it.get_id() == flag.get_id() && it.get_help_heading() == heading)
    };
    let shorten = |flag: Arg| if is_controllers(&flag) { flag.hide_short_help(true) } else { flag };
    // A command runs at a terminal, where the choice of cluster is the first question.
    let shorten_but_cluster = |flag: Arg| if flag.get_help_heading() == Some("Cluster") { flag } else { shorten(flag) };
    let command = Cli::command().mut_args(shorten).mut_subcommands(|command| command.mut_args(shorten_but_cluster));
    Cli::from_arg_matches(&command.try_get_matches()?)
}

fn fail(message: &str, status: u8) -> ExitCode {
    stderr::line(message.trim_end());
    stderr::flush();
    status.into()
}

fn run(command: Option<Command>, flags: &Flags) -> anyhow::Result<Output> {
    Ok(match command {
        Some(Command::Explain(args)) => block_on(explain::run(&args))?,
        Some(Command::Plan(args)) => block_on(plan::run(&args))?,
        Some(Command::Doctor(args)) => block_on(doctor::run(&args))?,
        Some(Command::Addr(args)) => addr::run(&args)?.into(),
        Some(Command::Discover(args)) => block_on(discover::run(&args))?,
        Some(Command::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), env!("CARGO_PKG_NAME"), &mut script);
            // clap_complete 4.6 spells a name with hyphens two ways, so bash would complete nothing after a command.
            String::from_utf8(script)?.replace("linode__subcmd__node__subcmd__ccm", "linode__node__ccm").into()
        }
        None => {
            let (settings, connection) = flags.resolve()?;
            settings.logging.install(false);
            block_on(process::run(settings, connection))?;
            String::new().into()
        }
    })
}

/// One thread is enough: the work is waiting for two APIs.
fn block_on<T, E: Into<anyhow::Error>>(work: impl Future<Output = Result<T, E>>) -> anyhow::Result<T> {
    #[expect(
        deprecated,
        reason = "ring has no post-quantum key exchange, but keeps the binary small and its build simple"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(work);
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    result.map_err(Into::into)
}

fn print(output: &Output) -> anyhow::Result<u8> {
    stderr::flush();
    match std::io::stdout().write_all(output.text.as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(output.status),
    }
}
