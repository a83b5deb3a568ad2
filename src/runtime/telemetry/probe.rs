//! `--secure-port`: the target of the `tcpSocket` probes in the Go CCM's chart.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use nix::sys::socket::{setsockopt, sockopt::Ipv6V6Only};
use tokio::net::{TcpListener, TcpSocket};

/// Accepts connections and closes them, until the process ends. No byte is read or written, which is what makes it
/// safe on every address of a public machine. It must be there: kubelet probes the pod's IP, which on the host network
/// is whichever address this controller gives the Node.
///
/// A port that is taken is no reason to stop: beside a Go CCM, that program holds it.
pub async fn start(address: SocketAddr) {
    let listener = match listen(address).await {
        Ok(listener) => listener,
        Err(error) => return tracing::warn!(%address, %error, "--secure-port: cannot listen for TCP probes"),
    };
    tracing::info!(%address, "--secure-port answers TCP probes and serves nothing else");
    tokio::spawn(async move {
        loop {
            if listener.accept().await.is_err() {
                // Out of file descriptors, most likely, so another try at once would spin.
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    });
}

/// As in Go, an unspecified address of either family stands for both, where the host has IPv6.
async fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    if !address.ip().is_unspecified() {
        return TcpListener::bind(address).await;
    }
    let Ok(socket) = TcpSocket::new_v6() else {
        return TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port())).await;
    };
    setsockopt(&socket, Ipv6V6Only, &false)?;
    socket.set_reuseaddr(true)?;
    socket.bind((Ipv6Addr::UNSPECIFIED, address.port()).into())?;
    socket.listen(128)
}
