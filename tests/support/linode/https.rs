//! Serves a [`Simulator`] through TLS, within the limits that nginx sets by default.

use std::{
    io::Write,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use anyhow::{Result, anyhow};
use flate2::{Compression, write::GzEncoder};
use http::{
    HeaderValue, Request, Response,
    header::{ACCEPT_ENCODING, CONTENT_ENCODING},
};
use http_body_util::{BodyExt, Full};
use hyper::{
    body::{Bytes, Incoming},
    service::service_fn,
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Notify,
    task::JoinSet,
};
use tokio_rustls::TlsAcceptor;

use super::{
    super::{Cluster, install_tls_provider},
    Simulator,
};

const CONCURRENT_STREAMS: u32 = 128;
const REQUESTS_PER_CONNECTION: usize = 1000;
const GZIP_LEVEL: u32 = 1;

/// What a client may ask for.
#[derive(Clone, Copy, Debug)]
pub struct Offer {
    pub http2: bool,
    pub gzip: bool,
}

pub struct Https {
    port: u16,
    /// Aborts on drop.
    _task: JoinSet<()>,
}

impl Https {
    /// Borrows the cluster's certificate, which is valid for 127.0.0.1.
    pub async fn start(simulator: &Simulator, cluster: &Cluster, offer: Offer) -> Result<Self> {
        install_tls_provider();
        let chain = CertificateDer::pem_file_iter(cluster.certificate())?.collect::<Result<_, _>>()?;
        let key = PrivateKeyDer::from_pem_file(cluster.certificate().with_extension("key"))?;
        #[expect(deprecated, reason = "the installed provider is the one that we want")]
        let mut config = ServerConfig::builder().with_no_client_auth().with_single_cert(chain, key)?;
        if offer.http2 {
            config.alpn_protocols.push("h2".into());
        }
        config.alpn_protocols.push("http/1.1".into());
        let acceptor = TlsAcceptor::from(Arc::new(config));

        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let port = listener.local_addr()?.port();
        let simulator = simulator.clone();
        let mut task = JoinSet::new();
        task.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(serve(client, acceptor.clone(), simulator.clone(), offer));
            }
        });
        Ok(Self { port, _task: task })
    }

    pub fn port(&self) -> u16 {
        self.port
    }
}

async fn serve(client: TcpStream, acceptor: TlsAcceptor, simulator: Simulator, offer: Offer) -> Result<()> {
    client.set_nodelay(true)?;
    let stream = TokioIo::new(acceptor.accept(client).await?);
    let requests = AtomicUsize::new(0);
    let used_up = Notify::new();
    let service = service_fn(|request| {
        if requests.fetch_add(1, Relaxed) + 1 == REQUESTS_PER_CONNECTION {
            used_up.notify_one();
        }
        respond(simulator.clone(), request, offer)
    });
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder.http2().max_concurrent_streams(CONCURRENT_STREAMS);
    let mut connection = pin!(builder.serve_connection(stream, service));
    loop {
        tokio::select! {
            ended = connection.as_mut() => return ended.map_err(|error| anyhow!(error)),
            () = used_up.notified() => connection.as_mut().graceful_shutdown(),
        }
    }
}

async fn respond(simulator: Simulator, request: Request<Incoming>, offer: Offer) -> Result<Response<Full<Bytes>>> {
    let (head, body) = request.into_parts();
    let request = Request::from_parts(head, body.collect().await?.to_bytes());
    let (reply, delay) = simulator.answer(&request);
    if !delay.is_zero() {
        tokio::time::sleep(delay).await;
    }
    let mut response = reply.into_http().map(String::into_bytes);
    let encodings = request.headers().get(ACCEPT_ENCODING).map(HeaderValue::to_str).transpose()?;
    if offer.gzip && encodings.is_some_and(|encodings| encodings.contains("gzip")) {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::new(GZIP_LEVEL));
        encoder.write_all(response.body())?;
        *response.body_mut() = encoder.finish()?;
        response.headers_mut().insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
    }
    Ok(response.map(Full::from))
}
