//! What happened in one run, the controllers' log included. Each run has a thread, and so a trace, of its own.

use std::{cell::RefCell, fmt::Display, io, sync::Once};

use tokio::time::Instant;

thread_local! {
    static TRACE: RefCell<Option<(Instant, Vec<String>)>> = const { RefCell::new(None) };
}

pub fn start() {
    static LOGGING: Once = Once::new();
    LOGGING.call_once(|| {
        let filter = std::env::var("SIMULATION_LOG").unwrap_or("linode_node_ccm=info".into());
        tracing_subscriber::fmt().with_env_filter(filter).without_time().with_target(false).with_writer(|| Log).init();
    });
    TRACE.set(Some((Instant::now(), vec![])));
}

pub fn note(actor: &str, what: impl Display) {
    TRACE.with_borrow_mut(|trace| {
        if let Some((started, lines)) = trace {
            lines.push(format!("{:8.3}  {actor:<7} {what}", started.elapsed().as_secs_f64()));
        }
    });
}

pub fn finish() -> Vec<String> {
    TRACE.take().map(|(_, lines)| lines).unwrap_or_default()
}

struct Log;

impl io::Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        note("log", String::from_utf8_lossy(line).trim());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
