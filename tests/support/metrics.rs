//! Sums over Prometheus text, from the controller or the API server.

pub struct Metrics {
    pub text: String,
    /// Put before every name that is asked for.
    pub prefix: &'static str,
}

impl Metrics {
    /// The sum of the series of `name` that have all of `labels`; 0 if there is none.
    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        let name = format!("{}{name}", self.prefix);
        self.text
            .lines()
            .filter_map(|line| line.strip_prefix(&name)?.rsplit_once(' '))
            .filter(|(series, _)| series.is_empty() || series.starts_with('{'))
            .filter(|(series, _)| {
                let present = || series.trim_matches(['{', '}']).split(',');
                labels.iter().all(|(key, value)| present().any(|pair| pair == format!("{key}=\"{value}\"")))
            })
            .map(|(_, value)| value.parse::<f64>().expect("a sample is a number"))
            .sum()
    }

    /// Whether the controller says that it holds the Lease.
    pub fn leads(&self) -> bool {
        self.sum("leader", &[]) > 0.0
    }
}
