//! Standard error that is closed or full, and tokens that were pasted into the wrong place.

use std::{
    io::{PipeReader, PipeWriter, Write},
    process::Stdio,
};

use anyhow::Result;
use serde_json::json;
use tokio::{process::Command, time::timeout};

use crate::support::{Instance, Launch, Linode, NodeFixture, World, process::Scratch, wait::PATIENCE};

#[derive(Clone, Copy, Debug)]
enum Reader {
    Gone,
    Stuck,
}

/// Dropping the reading end ends the thread that keeps the pipe full.
fn pipe(reader: Reader) -> Result<(Option<PipeReader>, PipeWriter)> {
    let (output, input) = std::io::pipe()?;
    match reader {
        Reader::Gone => Ok((None, input)),
        Reader::Stuck => {
            let mut filler = input.try_clone()?;
            std::thread::spawn(move || while filler.write_all(&[b'.'; 4096]).is_ok() {});
            Ok((Some(output), input))
        }
    }
}

#[tokio::test]
async fn the_controller_works_on_whatever_became_of_its_log() -> Result<()> {
    let world = World::new().await?;
    let home = Scratch::new()?;
    for (id, reader) in [(1, Reader::Gone), (2, Reader::Stuck)] {
        let (_output, input) = pipe(reader)?;
        let _controller =
            Command::from(world.launch().command(home.path())).stderr(input).kill_on_drop(true).spawn()?;
        let name = format!("node-{id}");
        world.linode.add(Instance::new(id));
        world.register(NodeFixture::new(&name)).await?;

        world.initialized(&name).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_command_keeps_its_exit_status_whatever_became_of_its_messages() -> Result<()> {
    let linode = Linode::start().await;
    let home = Scratch::new()?;
    for reader in [Reader::Gone, Reader::Stuck] {
        for (arguments, status) in [(&["--no-such-flag"][..], 2), (&["--vpc-ids=nonsense"], 1)] {
            let (_output, input) = pipe(reader)?;
            let mut command = Command::from(Launch::bare(&linode).args(arguments).command(home.path()));

            let ended =
                timeout(PATIENCE, command.stdout(Stdio::null()).stderr(input).kill_on_drop(true).status()).await;

            assert_eq!(ended??.code(), Some(status), "{reader:?}, {arguments:?}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn the_last_line_is_written_before_a_clean_exit() -> Result<()> {
    let world = World::new().await?;
    let controller = world.start(&[])?;
    controller.ready().await?;

    assert!(controller.terminate().await?.success());

    assert!(controller.log().trim_end().ends_with("stopped"));
    Ok(())
}

#[tokio::test]
async fn a_misplaced_token_is_in_no_error() -> Result<()> {
    let linode = Linode::start().await;
    let bare = Launch::bare(&linode);
    // One is known by its shape, and the other as the value of LINODE_API_TOKEN.
    for token in ["ab12".repeat(16), linode.token()] {
        let mistakes = [
            bare.clone().arg(&token),
            bare.clone().args(&["plan", &token]),
            bare.clone().arg(format!("--token={token}")),
            bare.clone().arg(format!("--vpc-ids={token}")),
            bare.clone().arg(format!("--kubeconfig={token}")),
            bare.clone().args(&["addr", "--in", &token]),
            bare.clone().args(&["discover", &token]),
            bare.clone().env("LINODE_CA", &token),
            bare.clone().env("LINODE_API_VERSION", &token),
            bare.clone().env("LINODE_API_TOKEN", "").env("LINODE_API_TOKEN_FILE", &token),
        ];
        for launch in mistakes {
            let output = launch.output().await?;
            let text = String::from_utf8([output.stdout, output.stderr].concat())?;
            assert!(!output.status.success() && text.contains("error"), "{text}");
            let leaks = (0..token.len() - 12).any(|start| text.contains(&token[start..start + 12]));
            assert!(!leaks, "{text}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn an_unusable_kubeconfig_is_explained_without_its_token() -> Result<()> {
    const TOKEN: &str = "abcdef.0123456789secret";
    let linode = Linode::start().await;
    let scratch = Scratch::new()?;
    let with_plugin = |script: &str| {
        let plugin = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "/bin/sh",
            "args": ["-c", script], "interactiveMode": "Never"});
        json!({
            "clusters": [{"name": "a", "cluster": {"server": linode.url()}}],
            "users": [{"name": "a", "user": {"exec": plugin}}],
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "current-context": "a",
        })
    };
    for (file, explanation) in [
        (TOKEN.into(), "line 1"),
        (format!("users:\n- name: a\n  user:\n    token: {TOKEN}\n   bad: [\n"), "line 5"),
        (with_plugin(&format!("echo {TOKEN}; echo log in first >&2; exit 1")).to_string(), "log in first"),
        (with_plugin(&format!("echo {TOKEN}")).to_string(), "auth exec output"),
        (with_plugin("").to_string().replace("/bin/sh", "absent-login"), "plugin \"absent-login\" cannot be started"),
    ] {
        let flag = format!("--kubeconfig={}", scratch.write("kubeconfig", file)?.display());

        let text = String::from_utf8(Launch::bare(&linode).args(&["plan", &flag]).output().await?.stderr)?;

        assert!(text.contains(explanation) && !text.contains(TOKEN), "{text}");
    }
    Ok(())
}
