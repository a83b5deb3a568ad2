use tracing_subscriber::EnvFilter;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Logging {
    pub json: bool,
    /// `--v`, on klog's scale.
    pub verbosity: u8,
}

impl Logging {
    /// Logs go to stderr. `RUST_LOG` overrides the verbosity; `quiet` is for commands that print a result.
    pub fn install(self, quiet: bool) {
        let directives = match self.verbosity {
            0..=3 if quiet => "error,linode_node_ccm=warn",
            0..=3 => "error,linode_node_ccm=info",
            4..=7 => "warn,linode_node_ccm=debug",
            8.. => "debug",
        };
        let filter =
            EnvFilter::new(std::env::var("RUST_LOG").ok().filter(|v| !v.is_empty()).unwrap_or(directives.into()));
        let builder =
            tracing_subscriber::fmt().with_env_filter(filter).with_writer(|| crate::stderr::Writer).with_target(false);
        if self.json {
            builder.json().flatten_event(true).init();
        } else {
            builder.init();
        }
    }
}
