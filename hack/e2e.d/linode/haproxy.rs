//! HAProxy as a stand-in for NodeBalancers: one process for each port. It has no UDP.
//!
//! It never retries a request and has no passive checks, so a wrong backend shows as a failed request. Removing a
//! backend lets its open connections finish; whether Linode does so is not documented.

use std::{
    collections::BTreeMap,
    io::Write,
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
    process::{Child, Command},
};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::{
    run,
    support::linode::balancing::{Balancer, Balancing, Config},
    text,
};

/// What the account asks of one port of a NodeBalancer.
pub struct Port {
    listener: Listener,
    /// Each backend's address and options, by its name in HAProxy.
    backends: BTreeMap<String, Backend>,
}

/// What cannot change without a restart.
#[derive(PartialEq)]
struct Listener {
    ipv4: String,
    ipv6: String,
    port: String,
    protocol: String,
    algorithm: String,
    certificate_and_key: String,
    check: Vec<String>,
    backend_options: String,
}

#[derive(PartialEq)]
struct Backend {
    address: String,
    weight: u64,
}

/// By `IPV4-PORT`, which also names their files.
pub fn ports(account: &Balancing) -> BTreeMap<String, Port> {
    let mut ports = BTreeMap::new();
    for balancer in account.balancers.values() {
        for config in balancer.configs.values().filter(|config| !config.is_udp()) {
            let listener = Listener::of(balancer, config);
            let mut backends = BTreeMap::new();
            for (id, node) in config.nodes.iter().filter(|(_, node)| node.mode == "accept") {
                let backend = Backend { address: node.address.clone(), weight: node.weight };
                backends.insert(format!("{}:{id}", node.label), backend);
            }
            ports.insert(name(&balancer.row, config), Port { listener, backends });
        }
    }
    ports
}

fn name(balancer: &Value, config: &Config) -> String {
    format!("{}-{}", text(&balancer["ipv4"]), config.row["port"])
}

/// Makes the API show what [`Proxies::health`] found.
pub fn report(account: &mut Balancing, health: &BTreeMap<String, Value>) {
    for balancer in account.balancers.values_mut() {
        for config in balancer.configs.values_mut().filter(|config| !config.is_udp()) {
            if let Some(counts) = health.get(&name(&balancer.row, config)) {
                config.row["nodes_status"] = counts.clone();
            }
        }
    }
}

impl Listener {
    fn of(balancer: &Balancer, config: &Config) -> Self {
        let row = &config.row;
        Self {
            ipv4: balancer.text("ipv4").into(),
            ipv6: balancer.text("ipv6").into(),
            port: row["port"].to_string(),
            protocol: text(&row["protocol"]).into(),
            algorithm: text(&row["algorithm"]).into(),
            certificate_and_key: format!("{}\n{}\n", config.certificate, config.key),
            check: check(row),
            backend_options: backend_options(row),
        }
    }

    fn configuration(&self, socket: &Path, pem: &Path) -> String {
        let Self { ipv4, ipv6, port, protocol, algorithm, .. } = self;
        let tls = if protocol == "https" { format!("ssl crt {}", pem.display()) } else { String::new() };
        let mode = if protocol == "tcp" { "tcp" } else { "http" };
        format!(
            "global
               nbthread 1
               maxconn 200
               stats socket {socket} level admin
             listen port
               bind {ipv4}:{port} {tls}
               bind [{ipv6}]:{port} {tls}
               mode {mode}
               balance {algorithm}
               retries 0
               timeout connect 10s
               timeout client 60s
               timeout server 60s
               {check}
            \n",
            socket = socket.display(),
            check = self.check.join("\n"),
        )
    }
}

fn check(row: &Value) -> Vec<String> {
    let mut lines = vec![format!("timeout check {}s", row["check_timeout"])];
    if text(&row["check"]).starts_with("http") {
        lines.push(format!("option httpchk GET {}", text(&row["check_path"])));
    }
    if row["check"] == "http_body" {
        lines.push(format!("http-check expect rstring {}", row["check_body"]));
    }
    lines
}

fn backend_options(row: &Value) -> String {
    let proxy = match text(&row["proxy_protocol"]) {
        "v1" => "send-proxy",
        "v2" => "send-proxy-v2",
        _ => "",
    };
    if row["check"] == "none" {
        return proxy.into();
    }
    format!("{proxy} check inter {}s fall {} rise 1", row["check_interval"], row["check_attempts"])
}

pub struct Proxies {
    directory: PathBuf,
    running: BTreeMap<String, Proxy>,
}

impl Proxies {
    pub fn new(directory: &Path) -> Self {
        Self { directory: directory.into(), running: BTreeMap::new() }
    }

    pub fn serve(&mut self, wanted: BTreeMap<String, Port>) -> Result<()> {
        self.running.retain(|name, proxy| wanted.get(name).is_some_and(|port| port.listener == proxy.listener));
        for (name, Port { listener, backends }) in wanted {
            let mut proxy = match self.running.remove(&name) {
                Some(proxy) => proxy,
                None => Proxy::start(&self.directory, &name, listener)?,
            };
            proxy.set_backends(backends)?;
            self.running.insert(name, proxy);
        }
        Ok(())
    }

    /// How many backends of each port are up and down, as in the API's `nodes_status`.
    pub fn health(&self) -> Result<BTreeMap<String, Value>> {
        let mut health = BTreeMap::new();
        for (name, proxy) in &self.running {
            let servers = proxy.ask("show stat -1 4 -1")?;
            let up = servers.lines().filter(|server| server.contains(",UP")).count();
            health.insert(name.clone(), json!({"up": up, "down": proxy.backends.len() - up}));
        }
        Ok(health)
    }
}

struct Proxy {
    process: Child,
    socket: PathBuf,
    listener: Listener,
    backends: BTreeMap<String, Backend>,
}

impl Proxy {
    fn start(directory: &Path, name: &str, listener: Listener) -> Result<Self> {
        run(Command::new("ip").args(["address", "replace", &listener.ipv4, "dev", "lo"]))?;
        run(Command::new("ip").args(["address", "replace", &listener.ipv6, "dev", "lo", "nodad"]))?;
        let [socket, pem, file] = ["socket", "pem", "cfg"].map(|ending| directory.join(format!("{name}.{ending}")));
        std::fs::write(&pem, &listener.certificate_and_key)?;
        std::fs::write(&file, listener.configuration(&socket, &pem))?;
        let mut process = Command::new("haproxy").arg("-f").arg(file).spawn()?;
        while UnixStream::connect(&socket).is_err() {
            ensure!(process.try_wait()?.is_none(), "HAProxy for {name} has ended");
            std::thread::sleep(crate::POLL_INTERVAL);
        }
        Ok(Self { process, socket, listener, backends: BTreeMap::new() })
    }

    /// Without a reload, which would forget the other backends' health.
    fn set_backends(&mut self, wanted: BTreeMap<String, Backend>) -> Result<()> {
        for (name, backend) in &wanted {
            match self.backends.get(name) {
                None => self.add(name, backend)?,
                Some(present) => ensure!(present == backend, "the stand-in cannot change backend {name} in place"),
            }
        }
        for name in self.backends.keys().filter(|name| !wanted.contains_key(*name)) {
            self.tell(&format!("disable server port/{name}"), "")?;
        }
        self.backends = wanted;
        Ok(())
    }

    /// At Linode a new backend is down until it passes a check. Here it starts up, so it has no weight until it is down.
    fn add(&self, name: &str, Backend { address, weight }: &Backend) -> Result<()> {
        let options = &self.listener.backend_options;
        self.tell(&format!("add server port/{name} {address} weight 0 {options}"), "New server registered.")?;
        self.tell(&format!("enable server port/{name}"), "")?;
        if options.contains("check") {
            self.tell(&format!("set server port/{name} health down"), "")?;
            self.tell(&format!("enable health port/{name}"), "")?;
        }
        self.tell(&format!("set server port/{name} weight {weight}"), "")
    }

    fn tell(&self, command: &str, expected: &str) -> Result<()> {
        let reply = self.ask(command)?;
        ensure!(reply.trim() == expected, "HAProxy answered {command:?} with {reply:?}");
        Ok(())
    }

    fn ask(&self, command: &str) -> Result<String> {
        let mut socket = UnixStream::connect(&self.socket)?;
        socket.write_all(format!("{command}\n").as_bytes())?;
        Ok(std::io::read_to_string(socket)?)
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
        _ = std::fs::remove_file(&self.socket);
    }
}
