//! What the commands share: help, completions, finding the cluster, and how they fail.

use anyhow::Result;
use serde_json::{Value, json};

use crate::{
    scenario::settled_node,
    support::{Fault, Flow, Instance, Launch, Linode, Relay, World, process::Scratch},
};

/// A command that has ended.
#[derive(Debug)]
pub struct Run {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    pub async fn of(launch: Launch) -> Result<Self> {
        let output = launch.output().await?;
        let (stdout, stderr) = (String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?);
        println!("--- {} ---\n{stdout}{stderr}", output.status);
        Ok(Self { status: output.status.code(), stdout, stderr })
    }

    /// Checks for a result with no message but notes. Each of `mentions` is looked for with columns one space apart.
    #[track_caller]
    pub fn shows(&self, status: i32, mentions: &[&str]) -> &Self {
        let message = self.stderr.lines().find(|line| !line.starts_with("note: "));
        assert_eq!((self.status, message), (Some(status), None));
        let words = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n";
        let text: String = self.stdout.lines().map(words).collect();
        for mention in mentions {
            assert!(text.contains(mention), "no {mention:?} in:\n{text}");
        }
        self
    }

    /// Checks for a message with no result.
    #[track_caller]
    pub fn fails(&self, status: i32, mentions: &[&str]) -> &Self {
        assert_eq!((self.status, &*self.stdout), (Some(status), ""));
        for mention in mentions {
            assert!(self.stderr.contains(mention), "no {mention:?} in:\n{}", self.stderr);
        }
        self
    }

    pub fn json(&self) -> Result<Value> {
        Ok(serde_json::from_str(&self.stdout)?)
    }
}

/// A command under the controller's account, so that the audit log has its requests.
pub fn command(world: &World, arguments: &[&str]) -> Launch {
    Launch::bare(&world.linode).env("KUBECONFIG", world.cluster.controller_kubeconfig()).args(arguments)
}

const DRY_RUNS: [&[&str]; 2] = [&["plan"], &["explain", "node-1"]];

async fn one_node() -> Result<World> {
    let world = World::new().await?;
    world.linode.add(Instance::new(1));
    world.register(settled_node(1)).await?;
    Ok(world)
}

#[tokio::test]
async fn each_command_has_help_with_an_example() -> Result<()> {
    let linode = Linode::start().await;
    for name in ["explain", "plan", "doctor", "addr", "discover", "completions"] {
        let run = Run::of(Launch::bare(&linode).args(&[name, "--help"])).await?;
        let (_, example) = run.shows(0, &["\nExample"]).stdout.split_once("\nExample").unwrap();
        assert!(example.contains(&format!("linode-node-ccm {name} ")), "{example}");
    }
    let version = concat!("linode-node-ccm ", env!("CARGO_PKG_VERSION"), "\n");
    Run::of(Launch::bare(&linode).arg("--version")).await?.shows(0, &[version]);
    Ok(())
}

#[tokio::test]
async fn short_help_fits_a_screen_and_long_help_starts_with_a_commands_own_flags() -> Result<()> {
    let linode = Linode::start().await;
    for command in [&[][..], &["explain"], &["plan"], &["doctor"], &["addr"], &["discover"]] {
        let run = Run::of(Launch::bare(&linode).args(command).arg("-h")).await?;
        assert!(run.shows(0, &["\nExample"]).stdout.lines().count() <= 30, "{command:?}");
    }
    Run::of(Launch::bare(&linode).arg("--help")).await?.shows(0, &["--trusted-node-cidrs", "LINODE_URL"]);
    let plan = Run::of(Launch::bare(&linode).args(&["plan", "--help"])).await?.stdout;
    let places = ["--output", "--image", "--daemonset", "--trusted-node-cidrs"].map(|flag| plan.find(flag).unwrap());
    assert!(places.is_sorted(), "{places:?}");
    Ok(())
}

#[tokio::test]
async fn a_token_in_quotes_is_refused_before_it_is_sent() -> Result<()> {
    let (linode, files) = (Linode::start().await, Scratch::new()?);
    let token = linode.token();
    for quoted in [format!("\"{token}\""), format!("'{token}'\r\n"), format!("“{token}”"), format!("{token}\"")] {
        let file = files.write("token", &quoted)?;
        let doctor = Launch::bare(&linode).arg("doctor");
        let run = Run::of(doctor.clone().env("LINODE_API_TOKEN", &quoted)).await?;
        assert!(!run.fails(2, &["LINODE_API_TOKEN: the token is in quotes"]).stderr.contains(&token));
        let run = Run::of(doctor.env("LINODE_API_TOKEN_FILE", file)).await?;
        run.fails(2, &["LINODE_API_TOKEN_FILE: the token is in quotes"]);
    }
    assert_eq!(linode.count(|_| true), 0);
    Ok(())
}

#[tokio::test]
async fn bash_completes_commands_and_their_flags() -> Result<()> {
    let linode = Linode::start().await;
    let script = r#"source <("$0" completions bash)
        read -r _ function _ < <(complete -p linode-node-ccm | grep -o -- '-F .*')
        COMP_WORDS=(linode-node-ccm "$@") COMP_CWORD=$#
        "$function" linode-node-ccm "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        echo "${COMPREPLY[@]}""#;
    let bash = Launch::bare(&linode).binary("/bin/bash").args(&["-c", script, env!("CARGO_BIN_EXE_linode-node-ccm")]);
    assert_eq!(Run::of(bash.clone().arg("exp")).await?.stdout, "explain\n");
    assert_eq!(Run::of(bash.args(&["plan", "--prefer"])).await?.stdout, "--prefer-networks\n");
    for shell in ["Zsh", "fish"] {
        Run::of(Launch::bare(&linode).args(&["completions", shell])).await?.shows(0, &["prefer-networks"]);
    }
    Ok(())
}

#[tokio::test]
async fn the_cluster_is_found_as_kubectl_finds_it() -> Result<()> {
    let (world, home) = (one_node().await?, Scratch::new()?);
    let real = world.cluster.controller_kubeconfig().display().to_string();
    let explain = || Launch::bare(&world.linode).args(&["explain", "node-1"]);
    let elsewhere = json!({"apiVersion": "v1", "kind": "Config", "current-context": "elsewhere"});
    let merged = format!("{}:{real}", home.write("first", elsewhere.to_string())?.display());
    std::fs::create_dir(home.path().join(".kube"))?;
    home.write(".kube/config", std::fs::read(&real)?)?;
    for launch in [
        explain().env("HOME", home.path()),
        explain().env("KUBECONFIG", &merged).args(&["--context", "local"]),
        explain().env("KUBECONFIG", home.path().join("absent")).args(&["--kubeconfig", &real]),
    ] {
        Run::of(launch).await?.shows(0, &["Linode 1"]);
    }
    Run::of(explain().env("KUBECONFIG", &merged)).await?.fails(2, &["elsewhere", "--context"]);
    Run::of(explain()).await?.fails(2, &["no cluster found", "--kubeconfig"]);
    Ok(())
}

#[tokio::test]
async fn bad_settings_and_tokens_exit_2_with_cause_and_fix() -> Result<()> {
    let world = one_node().await?;
    for arguments in DRY_RUNS {
        let launch = || command(&world, arguments);
        let mistakes = launch().env("LINODE_API_TOKEN", "").arg("--prefer-networks=wifi");
        Run::of(mistakes).await?.fails(2, &["--prefer-networks", "set LINODE_API_TOKEN"]);
        let run = Run::of(launch().env("LINODE_API_TOKEN", "revoked-secret")).await?;
        assert!(!run.fails(2, &["rejected the API token", "Replace it"]).stderr.contains("revoked-secret"));
    }
    world.linode.configure(|settings| settings.scopes = "events:read_only".into());
    Run::of(command(&world, &["plan"])).await?.fails(2, &["linodes:read_only"]);
    Ok(())
}

#[tokio::test]
async fn a_linode_api_that_fails_or_hangs_ends_the_command() -> Result<()> {
    let world = one_node().await?;
    for (fault, cause) in [(Fault::html(502), "502"), (Fault::hang(), "LINODE_REQUEST_TIMEOUT_SECONDS")] {
        world.linode.fail_path("", fault);
        for arguments in DRY_RUNS {
            let launch = command(&world, arguments).env("LINODE_REQUEST_TIMEOUT_SECONDS", "1");
            Run::of(launch).await?.fails(2, &["cannot read the Linode API", cause]);
        }
    }
    Ok(())
}

#[tokio::test]
async fn an_unreachable_api_server_ends_the_command() -> Result<()> {
    let world = one_node().await?;
    let relay = Relay::to(world.cluster.port()).await?;
    for (arguments, flow) in DRY_RUNS.into_iter().zip([Flow::CutAfter(0), Flow::Stalled]) {
        relay.set(flow);
        let launch = command(&world, arguments).arg(format!("--master=https://127.0.0.1:{}", relay.port()));
        Run::of(launch).await?.fails(2, &["cannot read DaemonSets", "cannot reach the Kubernetes API", "kubeconfig"]);
    }
    Ok(())
}
