//! Runs the controllers inside another program, on connections that it supplies. The simulation is such a program.

use std::{path::Path, rc::Rc, time::Duration};

use tokio_util::sync::CancellationToken;

pub use crate::linode::{Reply, Transport, TransportError};
use crate::{
    linode::{self, Connection, Token},
    runtime::{term as controllers, term::Context},
    settings::{Environment, Flags},
};

/// One term as leader, without a Lease. It ends cleanly on `stop`; dropping it is like killing the process.
pub async fn lead(
    flags: &[String],
    token_file: &Path,
    kube: kube::Client,
    transport: Box<dyn Transport>,
    stop: &CancellationToken,
) -> anyhow::Result<()> {
    let settings = Flags::from_arguments(flags)?.settings(&Environment::default())?;
    let connection = Connection {
        base_url: "http://linode.invalid/v4".into(),
        token: Token::load(token_file.into(), None)?,
        timeout: Duration::from_secs(15),
        roots: None,
    };
    let context = Context {
        settings: Rc::new(settings),
        kube,
        linode: Rc::new(linode::Client::over(transport, connection)),
        identity: "embedded".into(),
        metrics: Default::default(),
        health: Default::default(),
        node_outage: Default::default(),
    };
    controllers::lead(&context, stop).await;
    Ok(())
}
