//! Asks Linode, and keeps every reply for the checks that look at them all.

use serde_json::Value;

use crate::linode::{Call, Error, Inspector, Sample};

pub type Rows = Result<Vec<Value>, Error>;

pub struct Account {
    inspector: Inspector,
    samples: Vec<Sample>,
}

impl Account {
    pub fn new(inspector: Inspector) -> Self {
        Self { inspector, samples: Vec::new() }
    }

    pub async fn get(&mut self, call: Call) -> Rows {
        self.ask(call, None).await
    }

    pub async fn filtered(&mut self, call: Call, filter: &Value) -> Rows {
        self.ask(call, Some(filter)).await
    }

    async fn ask(&mut self, call: Call, filter: Option<&Value>) -> Rows {
        if let Some(error) = self.breakdown() {
            return Err(error.clone());
        }
        let sample = self.inspector.get(call, filter).await;
        self.samples.push(sample.clone());
        sample.rows
    }

    /// After three failures in a row of the kind that an outage causes, each further request would only take long.
    fn breakdown(&self) -> Option<&Error> {
        let errors = self.samples.last_chunk::<3>()?.each_ref().map(|sample| sample.rows.as_ref().err());
        errors[2].filter(|_| errors.iter().all(|error| error.is_some_and(Error::is_transient)))
    }

    pub fn samples(&self) -> &[Sample] {
        &self.samples
    }

    /// Whether any request has succeeded.
    pub fn answers(&self) -> bool {
        self.samples.iter().any(|sample| sample.rows.is_ok())
    }
}

pub fn id_of(row: &Value) -> u64 {
    row["id"].as_u64().unwrap_or_default()
}

/// The members of a field that should be a list.
pub fn members(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
