//! Runs the real binary.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    path::{Path, PathBuf},
    process::{Command, ExitStatus, Output},
    sync::{Mutex, MutexGuard},
};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use regex_lite::Regex;

use super::{
    Cluster, Linode, Metrics, eventually,
    process::{Process, Scratch},
    seconds,
    wait::PATIENCE,
};

/// A command line and a whole environment: nothing is inherited, so no real token or cluster can leak in.
#[derive(Clone)]
pub struct Launch {
    binary: PathBuf,
    arguments: Vec<String>,
    /// Flags that yield to an argument of the same name.
    defaults: Vec<String>,
    environment: BTreeMap<String, OsString>,
    echo_log: bool,
}

impl Launch {
    /// The controller under the shipped role, with a free HTTP port and no leader election.
    pub fn new(cluster: &Cluster, linode: &Linode) -> Self {
        let defaults = vec![
            format!("--kubeconfig={}", cluster.controller_kubeconfig().display()),
            "--http-address=127.0.0.1:0".into(),
            "--leader-elect=false".into(),
        ];
        Self { defaults, ..Self::bare(linode) }
    }

    /// No arguments at all, for subcommands. The environment names only the simulator and its token.
    pub fn bare(linode: &Linode) -> Self {
        let launch = Self {
            binary: built_binary(),
            arguments: vec![],
            defaults: vec![],
            environment: BTreeMap::new(),
            echo_log: false,
        };
        launch.env("LINODE_URL", linode.url()).env("LINODE_API_TOKEN", linode.token())
    }

    pub fn binary(mut self, path: impl Into<PathBuf>) -> Self {
        self.binary = path.into();
        self
    }

    pub fn arg(mut self, argument: impl Into<String>) -> Self {
        self.arguments.push(argument.into());
        self
    }

    pub fn args(self, arguments: &[&str]) -> Self {
        arguments.iter().fold(self, |launch, argument| launch.arg(*argument))
    }

    /// Leaves out one of the flags that [`Launch::new`] passes.
    pub fn without(mut self, flag: &str) -> Self {
        self.defaults.retain(|default| flag_name(default) != flag);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        assert!(name != "LINODE_URL" || !value.as_ref().is_empty(), "an empty LINODE_URL means the real API");
        self.environment.insert(name.into(), value.as_ref().into());
        self
    }

    /// For a command that is to take both from a DaemonSet. Should it fall back on Linode's own URL, the simulator gets
    /// the attempt, as a proxy that refuses it.
    pub fn without_token_and_url(mut self) -> Self {
        self.environment.remove("LINODE_API_TOKEN");
        let simulator = self.environment.remove("LINODE_URL").expect("every launch names the simulator");
        self.env("HTTPS_PROXY", simulator).env("NO_PROXY", "127.0.0.1")
    }

    /// Prints the end of the log when the controller is dropped. The test runner shows that only on failure.
    pub fn echo_log(mut self) -> Self {
        self.echo_log = true;
        self
    }

    pub fn spawn(&self) -> Result<Controller> {
        let home = Scratch::new()?;
        let process = Process::spawn(&mut self.command(home.path()), home.path().join("log"))?;
        Ok(Controller { process: Mutex::new(process), echo_log: self.echo_log, _home: home })
    }

    /// Runs a command that ends by itself.
    pub async fn output(&self) -> Result<Output> {
        let home = Scratch::new()?;
        let mut command = tokio::process::Command::from(self.command(home.path()));
        let finished = tokio::time::timeout(PATIENCE, command.kill_on_drop(true).output()).await;
        Ok(finished.with_context(|| format!("still running with {:?}", self.arguments))??)
    }

    /// For a test that needs the process's pipes.
    pub fn command(&self, home: &Path) -> Command {
        let given = |default: &&String| self.arguments.iter().any(|given| flag_name(given) == flag_name(default));
        let mut command = Command::new(&self.binary);
        command.env_clear().env("HOME", home).envs(&self.environment);
        command.args(&self.arguments).args(self.defaults.iter().filter(|default| !given(default)));
        command
    }
}

fn flag_name(argument: &str) -> &str {
    argument.split_once('=').map_or(argument, |(name, _)| name)
}

/// Cargo names the binary to tests and benchmarks. An example finds it one directory above itself.
fn built_binary() -> PathBuf {
    option_env!("CARGO_BIN_EXE_linode-node-ccm").map_or_else(
        || std::env::current_exe().expect("this program has a path").with_file_name("../linode-node-ccm"),
        PathBuf::from,
    )
}

/// A running controller. It is killed on drop.
#[must_use = "dropping a controller kills it"]
pub struct Controller {
    process: Mutex<Process>,
    echo_log: bool,
    _home: Scratch,
}

impl Controller {
    fn process(&self) -> MutexGuard<'_, Process> {
        self.process.lock().expect("no holder panics")
    }

    pub fn pid(&self) -> u32 {
        self.process().id()
    }

    /// Standard output and standard error so far.
    pub fn log(&self) -> String {
        self.process().log()
    }

    /// Waits until the log contains `text`.
    pub async fn logs(&self, text: &str) -> Result<()> {
        eventually(async || self.log().contains(text).then_some(()).with_context(|| format!("no {text:?} in the log")))
            .await
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        self.process().signal(signal)
    }

    pub fn ensure_running(&self) -> Result<()> {
        self.process().ensure_running()
    }

    /// `None` while it runs.
    pub fn exit_status(&self) -> Result<Option<ExitStatus>> {
        self.process().exit_status()
    }

    pub async fn exited(&self) -> Result<ExitStatus> {
        eventually(async || self.exit_status()?.context("the controller is running")).await
    }

    /// Sends SIGTERM and waits for the exit.
    pub async fn terminate(&self) -> Result<ExitStatus> {
        self.signal(Signal::SIGTERM)?;
        self.exited().await
    }

    /// The status and body of one of its HTTP endpoints. Waits for the log to give their address.
    pub async fn get(&self, path: &str) -> Result<(u16, String)> {
        let announcement = Regex::new(r"(?m)^.*serving health and metrics.*$")?;
        let loopback = Regex::new(r"127\.0\.0\.1:\d+")?;
        let find = |log: &str| Some(loopback.find(announcement.find(log)?.as_str())?.as_str().to_owned());
        let address = eventually(async || find(&self.log()).context("the log gives no HTTP address")).await?;
        super::install_tls_provider();
        // Plain HTTP needs no roots, and loading the system's on every poll is slow.
        let client = reqwest::Client::builder().tls_certs_only([]).no_proxy().timeout(seconds(10)).build()?;
        let reply = client.get(format!("http://{address}{path}")).send().await?;
        Ok((reply.status().as_u16(), reply.text().await?))
    }

    /// Waits until `/readyz` answers 200.
    pub async fn ready(&self) -> Result<()> {
        eventually(async || {
            let (status, body) = self.get("/readyz").await?;
            ensure!(status == 200, "/readyz answers {status}: {body}");
            Ok(())
        })
        .await
    }

    /// Its metrics, to be named without the `linode_node_ccm_` prefix.
    pub async fn metrics(&self) -> Result<Metrics> {
        let (status, text) = self.get("/metrics").await?;
        ensure!(status == 200, "/metrics answers {status}: {text}");
        Ok(Metrics { text, prefix: "linode_node_ccm_" })
    }

    /// Waits until the series of a metric that have `labels` add up to `wanted`.
    #[expect(clippy::float_cmp, reason = "these metrics are whole numbers")]
    pub async fn reports(&self, name: &str, labels: &[(&str, &str)], wanted: f64) -> Result<()> {
        eventually(async || {
            let found = self.metrics().await?.sum(name, labels);
            ensure!(found == wanted, "{name}{labels:?} is {found}, not {wanted}");
            Ok(())
        })
        .await
    }
}

impl Drop for Controller {
    fn drop(&mut self) {
        if self.echo_log {
            let process = self.process();
            eprintln!("--- log of controller {} ---\n{}", process.id(), process.log_tail());
        }
    }
}
