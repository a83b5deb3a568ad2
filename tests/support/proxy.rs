//! A proxy on loopback that speaks both HTTP CONNECT and SOCKS5. Whatever host is asked for, it connects to loopback.

use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

const SOCKS_VERSION: u8 = 5;

#[derive(Clone, Debug, PartialEq)]
pub struct Tunnel {
    pub host: String,
    pub port: u16,
    /// The value of `Proxy-Authorization`, or `USER:PASSWORD` for SOCKS5.
    pub credentials: Option<String>,
}

pub struct Proxy {
    port: u16,
    tunnels: Arc<Mutex<Vec<Tunnel>>>,
    /// Aborts on drop.
    _task: JoinSet<()>,
}

impl Proxy {
    pub async fn start() -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let port = listener.local_addr()?.port();
        let tunnels = Arc::new(Mutex::new(vec![]));
        let log = tunnels.clone();
        let mut task = JoinSet::new();
        task.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(serve(BufReader::new(client), log.clone()));
            }
        });
        Ok(Self { port, tunnels, _task: task })
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// Every one that was asked for so far.
    pub fn tunnels(&self) -> Vec<Tunnel> {
        self.tunnels.lock().expect("no holder panics").clone()
    }
}

type Client = BufReader<TcpStream>;

async fn serve(mut client: Client, log: Arc<Mutex<Vec<Tunnel>>>) -> Result<()> {
    let is_socks = client.fill_buf().await?.first() == Some(&SOCKS_VERSION);
    let tunnel = if is_socks { accept_socks(&mut client).await? } else { accept_connect(&mut client).await? };
    log.lock().expect("no holder panics").push(tunnel.clone());
    copy_bidirectional(&mut client, &mut TcpStream::connect(("127.0.0.1", tunnel.port)).await?).await?;
    Ok(())
}

async fn accept_connect(client: &mut Client) -> Result<Tunnel> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") && client.read_line(&mut head).await? > 0 {}
    let target = head.strip_prefix("CONNECT ").and_then(|rest| rest.split(' ').next()?.rsplit_once(':'));
    let (host, port) = target.context("no CONNECT request")?;
    let credentials = head.lines().find_map(|line| line.strip_prefix("Proxy-Authorization: ")).map(String::from);
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    Ok(Tunnel { host: host.into(), port: port.parse()?, credentials })
}

/// RFC 1928, and RFC 1929 for the password.
async fn accept_socks(client: &mut Client) -> Result<Tunnel> {
    const PASSWORD: u8 = 2;
    client.read_u8().await?;
    let credentials = if counted(client).await?.contains(char::from(PASSWORD)) {
        client.write_all(&[SOCKS_VERSION, PASSWORD]).await?;
        client.read_u8().await?;
        let credentials = format!("{}:{}", counted(client).await?, counted(client).await?);
        client.write_all(&[1, 0]).await?;
        Some(credentials)
    } else {
        client.write_all(&[SOCKS_VERSION, 0]).await?;
        None
    };
    let [_version, _command, _reserved, address_type] = client.read_u32().await?.to_be_bytes();
    let host = match address_type {
        1 => std::net::Ipv4Addr::from(client.read_u32().await?).to_string(),
        3 => counted(client).await?,
        other => bail!("address type {other}"),
    };
    let port = client.read_u16().await?;
    client.write_all(&[SOCKS_VERSION, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
    Ok(Tunnel { host, port, credentials })
}

/// A length, and then that many bytes.
async fn counted(client: &mut Client) -> Result<String> {
    let mut bytes = vec![0; client.read_u8().await?.into()];
    client.read_exact(&mut bytes).await?;
    Ok(String::from_utf8(bytes)?)
}
