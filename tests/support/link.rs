//! A TCP relay on loopback that behaves like a long network path. It has no packet loss and no slow start.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::Result;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::mpsc,
    task::JoinSet,
    time::{Instant, sleep, sleep_until},
};

#[derive(Clone, Copy, Default)]
pub struct LinkOptions {
    pub round_trip: Duration,
    /// Per second and direction, shared by all connections.
    pub megabits: Option<u32>,
}

pub struct Link {
    port: u16,
    path: Arc<Path>,
    /// Aborts on drop.
    _task: JoinSet<()>,
}

#[derive(Default)]
struct Path {
    options: LinkOptions,
    up: Direction,
    down: Direction,
    connections: AtomicUsize,
    /// Connections with a lower number carry nothing any more.
    first_live: AtomicUsize,
}

#[derive(Default)]
struct Direction {
    bytes: AtomicUsize,
    busy_until: Mutex<Option<Instant>>,
}

impl Link {
    pub async fn to(server_port: u16, options: LinkOptions) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let port = listener.local_addr()?.port();
        let path = Arc::new(Path { options, ..Path::default() });
        let shared = path.clone();
        let mut task = JoinSet::new();
        task.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(shared.clone().connect(client, server_port));
            }
        });
        Ok(Self { port, path, _task: task })
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// Silences the present connections for good, as a NAT does that forgets them. Later ones work.
    pub fn forget_connections(&self) {
        self.path.first_live.store(self.connections(), Relaxed);
    }

    /// How many were ever opened.
    pub fn connections(&self) -> usize {
        self.path.connections.load(Relaxed)
    }

    pub fn bytes_up(&self) -> usize {
        self.path.up.bytes.load(Relaxed)
    }

    pub fn bytes_down(&self) -> usize {
        self.path.down.bytes.load(Relaxed)
    }
}

impl Path {
    async fn connect(self: Arc<Self>, mut client: TcpStream, server_port: u16) -> Result<()> {
        let number = self.connections.fetch_add(1, Relaxed);
        // TCP's own handshake.
        sleep(self.options.round_trip).await;
        let mut server = TcpStream::connect(("127.0.0.1", server_port)).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let (from_client, to_client) = client.split();
        let (from_server, to_server) = server.split();
        tokio::select! {
            ended = self.carry(number, &self.up, from_client, to_server) => ended,
            ended = self.carry(number, &self.down, from_server, to_client) => ended,
        }
    }

    async fn carry(
        &self,
        number: usize,
        direction: &Direction,
        mut from: impl AsyncRead + Unpin,
        mut to: impl AsyncWrite + Unpin,
    ) -> Result<()> {
        let (sent, mut under_way) = mpsc::unbounded_channel();
        let send = async move {
            let mut buffer = vec![0; 16 * 1024];
            while let Ok(length @ 1..) = from.read(&mut buffer).await {
                sent.send((self.arrival(direction, length), buffer[..length].to_vec()))?;
            }
            anyhow::Ok(())
        };
        let deliver = async {
            loop {
                let next = under_way.recv().await;
                if number < self.first_live.load(Relaxed) {
                    std::future::pending::<()>().await;
                }
                let Some((arrival, bytes)) = next else { return Ok(()) };
                sleep_until(arrival).await;
                to.write_all(&bytes).await?;
            }
        };
        tokio::try_join!(send, deliver).map(drop)
    }

    #[expect(clippy::cast_precision_loss, reason = "a chunk is at most 16 KiB")]
    fn arrival(&self, direction: &Direction, bytes: usize) -> Instant {
        direction.bytes.fetch_add(bytes, Relaxed);
        let seconds = self.options.megabits.map_or(0.0, |megabits| bytes as f64 * 8e-6 / f64::from(megabits));
        let mut busy_until = direction.busy_until.lock().expect("no holder panics");
        let start = busy_until.map_or_else(Instant::now, |until| until.max(Instant::now()));
        *busy_until.insert(start + Duration::from_secs_f64(seconds)) + self.options.round_trip / 2
    }
}
