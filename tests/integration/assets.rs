//! `hack/assets`, with downloads from a loopback server and a PATH that holds only what the script needs.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    process::{Command, Output},
};

use anyhow::{Context, Result, ensure};
use ring::digest::{Algorithm, SHA256, SHA512, digest};
use wiremock::{Mock, MockServer, Request, ResponseTemplate, matchers::any};

use crate::support::{process::Scratch, repository_path};

const PROGRAMS: [&str; 4] = ["etcd", "kube-apiserver", "kubectl", "helm"];
const TOOLS: &str = "bash awk chmod curl gzip mkdir mktemp mv rm sha256sum sha512sum shasum tar tr";

/// A machine without conda, and the release servers that it can reach.
struct Machine {
    root: Scratch,
    releases: MockServer,
}

impl Machine {
    /// The server alters the download whose name starts with `corrupt`, after computing its checksum.
    async fn new(system: &str, processor: &str, corrupt: Option<&'static str>) -> Result<Self> {
        let machine = Self { root: Scratch::new()?, releases: MockServer::builder().start().await };
        fs::create_dir(machine.path("bin"))?;
        let search_path = std::env::var_os("PATH").context("PATH is not set")?;
        for tool in TOOLS.split(' ') {
            let found = std::env::split_paths(&search_path).map(|it| it.join(tool)).find(|it| it.exists());
            found.map(|found| symlink(found, machine.path("bin").join(tool))).transpose()?;
        }
        if !machine.path("bin/shasum").exists() {
            // macOS has it, but not every Linux that stands in for macOS here.
            machine.script("shasum", r#"exec "sha$2sum" "$3""#)?;
        }
        machine.script("uname", &format!(r#"if [ "$1" = -s ]; then echo {system}; else echo {processor}; fi"#))?;
        let respond = move |request: &Request| match release_file(request.url.path()) {
            Ok(mut body) => {
                let name = request.url.path().rsplit('/').next().unwrap_or_default();
                if corrupt.is_some_and(|start| name.starts_with(start)) && !name.contains(".sha") {
                    body.push(0);
                }
                ResponseTemplate::new(200).set_body_bytes(body)
            }
            Err(_) => ResponseTemplate::new(404),
        };
        Mock::given(any()).respond_with(respond).mount(&machine.releases).await;
        Ok(machine)
    }

    fn path(&self, relative: &str) -> PathBuf {
        self.root.path().join(relative)
    }

    fn script(&self, name: &str, body: &str) -> Result<()> {
        write_program(&self.path("bin").join(name), body)
    }

    fn run(&self, environment: &[(&str, &Path)]) -> Result<Output> {
        let mut command = Command::new(repository_path("hack/assets"));
        command.env_clear().env("PATH", self.path("bin")).env("XDG_CACHE_HOME", self.path("my cache"));
        for project in ["KUBERNETES", "ETCD", "ENVTEST", "HELM"] {
            command.env(format!("{project}_RELEASES"), format!("{}/{project}", self.releases.uri()));
        }
        Ok(command.envs(environment.iter().copied()).output()?)
    }

    async fn downloads(&self) -> usize {
        self.releases.received_requests().await.unwrap_or_default().len()
    }
}

fn write_program(path: &Path, body: &str) -> Result<()> {
    fs::write(path, format!("#!/bin/sh\n{body}\n"))?;
    Ok(fs::set_permissions(path, fs::Permissions::from_mode(0o755))?)
}

/// What the makers publish at `path`, for Linux on amd64 and macOS on arm64. Each program prints its own name.
fn release_file(path: &str) -> Result<Vec<u8>> {
    let segments: Vec<_> = path.split('/').skip(1).collect();
    Ok(match segments[..] {
        ["KUBERNETES", _, "bin", "linux", "amd64", name] => match name.strip_suffix(".sha256") {
            Some(program) => checksum(&SHA256, &program_text(program)).into(),
            None => program_text(name),
        },
        ["ETCD", version, name] => {
            let folder = format!("etcd-{version}-linux-amd64");
            let archive = archive(&folder, &["etcd", "etcdctl"])?;
            ensure!(name == "SHA256SUMS" || name == format!("{folder}.tar.gz"));
            let sums = format!("{:064}  other.zip\n{}  {folder}.tar.gz\n", 0, checksum(&SHA256, &archive));
            if name == "SHA256SUMS" { sums.into() } else { archive }
        }
        ["ENVTEST", tag, name] => {
            let (file, archive) =
                (format!("{tag}-darwin-arm64.tar.gz"), archive("controller-tools/envtest", &PROGRAMS[..3])?);
            ensure!(name.starts_with(&file));
            if name == file { archive } else { format!("{}  /{file}\n", checksum(&SHA512, &archive)).into() }
        }
        ["HELM", name] => {
            let file = name.trim_end_matches(".sha256sum");
            let archive = archive(if file.contains("linux") { "linux-amd64" } else { "darwin-arm64" }, &["helm"])?;
            if name == file { archive } else { format!("{}  {file}\n", checksum(&SHA256, &archive)).into() }
        }
        _ => anyhow::bail!("not published"),
    })
}

fn program_text(name: &str) -> Vec<u8> {
    format!("#!/bin/sh\necho {name}\n").into()
}

/// The same bytes on every call, so that a checksum made for one request fits the archive sent for another.
fn archive(folder: &str, programs: &[&str]) -> Result<Vec<u8>> {
    let scratch = Scratch::new()?;
    fs::create_dir_all(scratch.path().join(folder))?;
    let files: Vec<_> = programs.iter().map(|program| format!("{folder}/{program}")).collect();
    for (file, program) in files.iter().zip(programs) {
        write_program(&scratch.path().join(file), &format!("echo {program}"))?;
    }
    let pack = r#"touch -t 202601020304 "$@" && tar -cf - "$@" | gzip -n"#;
    Ok(Command::new("sh").args(["-c", pack, "pack"]).args(files).current_dir(scratch.path()).output()?.stdout)
}

fn checksum(algorithm: &'static Algorithm, content: &[u8]) -> String {
    digest(algorithm, content).as_ref().iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().concat()
}

/// Checks that the script printed just a directory, in which each program runs.
fn installed(output: Output) -> Result<PathBuf> {
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let directory = PathBuf::from(String::from_utf8(output.stdout)?.trim_end());
    for program in PROGRAMS {
        assert_eq!(Command::new(directory.join(program)).output()?.stdout, format!("{program}\n").as_bytes());
    }
    Ok(directory)
}

fn failure(output: Output) -> String {
    assert!(!output.status.success() && output.stdout.is_empty(), "{output:?}");
    String::from_utf8(output.stderr).expect("the script prints text")
}

#[tokio::test]
async fn releases_are_downloaded_once_into_the_cache() -> Result<()> {
    for (system, processor) in [("Linux", "x86_64"), ("Darwin", "arm64")] {
        let machine = Machine::new(system, processor, None).await?;

        let directory = installed(machine.run(&[])?)?;
        let downloads = machine.downloads().await;

        assert!(directory.starts_with(machine.path("my cache")), "{directory:?}");
        assert_eq!(installed(machine.run(&[])?)?, directory);
        assert_eq!(machine.downloads().await, downloads);
    }
    Ok(())
}

#[tokio::test]
async fn a_bad_checksum_installs_nothing() -> Result<()> {
    for (system, processor, corrupt) in [
        ("Linux", "x86_64", "kubectl"),
        ("Linux", "x86_64", "etcd"),
        ("Darwin", "arm64", "envtest"),
        ("Darwin", "arm64", "helm"),
    ] {
        let machine = Machine::new(system, processor, Some(corrupt)).await?;

        let message = failure(machine.run(&[])?);

        assert!(message.contains("has checksum"), "{message}");
        assert_eq!(fs::read_dir(machine.path("my cache/linode-node-ccm"))?.count(), 0);
    }
    Ok(())
}

#[tokio::test]
async fn a_missing_download_names_the_way_round_it() -> Result<()> {
    let message = failure(Machine::new("Linux", "aarch64", None).await?.run(&[])?);
    assert!(message.contains("linux/arm64/kube-apiserver") && message.contains("KUBEBUILDER_ASSETS"), "{message}");
    Ok(())
}

#[tokio::test]
async fn conda_is_preferred_to_downloads() -> Result<()> {
    let machine = Machine::new("Linux", "x86_64", None).await?;
    let create = r#"echo chatter; while [ "$1" != --prefix ]; do shift; done; mkdir -p "$2/bin"; cd "$2/bin"
        for name in etcd kube-apiserver kubectl helm; do printf '#!/bin/sh\necho %s\n' $name >$name; chmod +x $name; done"#;
    machine.script("mamba", create)?;

    installed(machine.run(&[])?)?;

    assert_eq!(machine.downloads().await, 0);
    Ok(())
}

#[tokio::test]
async fn kubebuilder_assets_wins_and_must_be_complete() -> Result<()> {
    let machine = Machine::new("Linux", "x86_64", None).await?;
    let directory = machine.path("bin");
    machine.script("etcd", "echo etcd")?;
    machine.script("kubectl", "echo kubectl")?;

    let message = failure(machine.run(&[("KUBEBUILDER_ASSETS", &directory)])?);
    assert!(message.contains("lacks: kube-apiserver"), "{message}");

    machine.script("kube-apiserver", "echo kube-apiserver")?;
    assert!(machine.run(&[("KUBEBUILDER_ASSETS", &directory)])?.status.success(), "helm is optional there");
    machine.script("helm", "echo helm")?;
    assert_eq!(installed(machine.run(&[("KUBEBUILDER_ASSETS", &directory)])?)?, directory);
    assert_eq!(machine.downloads().await, 0);
    Ok(())
}
