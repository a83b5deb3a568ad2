//! A TCP relay on loopback, to break the network between one client and its server.

use anyhow::Result;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::watch,
    task::{JoinHandle, JoinSet},
};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Flow {
    Open,
    /// Connections stay up but carry nothing. What was sent meanwhile arrives when the flow opens again.
    Stalled,
    /// Like [`Flow::Stalled`], but what the client sends arrives. So it goes on acting on what it last heard.
    RepliesStalled,
    /// Each connection is closed once it has carried this many bytes in one direction.
    CutAfter(usize),
}

pub struct Relay {
    port: u16,
    flow: watch::Sender<Flow>,
    task: JoinHandle<()>,
}

impl Relay {
    pub async fn to(server_port: u16) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let port = listener.local_addr()?.port();
        let (flow, current) = watch::channel(Flow::Open);
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(connect(client, server_port, current.clone()));
            }
        });
        Ok(Self { port, flow, task })
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn set(&self, flow: Flow) {
        self.flow.send_replace(flow);
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn connect(mut client: TcpStream, server_port: u16, flow: watch::Receiver<Flow>) -> Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", server_port)).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    tokio::select! {
        ended = carry(from_client, to_server, flow.clone(), &[Flow::Stalled]) => ended,
        ended = carry(from_server, to_client, flow, &[Flow::Stalled, Flow::RepliesStalled]) => ended,
    }
}

async fn carry(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    mut flow: watch::Receiver<Flow>,
    held_by: &[Flow],
) -> Result<()> {
    let (mut buffer, mut carried) = (vec![0; 16 * 1024], 0);
    loop {
        let length = from.read(&mut buffer).await?;
        let allowed = match *flow.wait_for(|flow| !held_by.contains(flow)).await? {
            Flow::CutAfter(limit) => length.min(limit.saturating_sub(carried)),
            _ => length,
        };
        to.write_all(&buffer[..allowed]).await?;
        carried += allowed;
        if length == 0 || allowed < length {
            return Ok(());
        }
    }
}
