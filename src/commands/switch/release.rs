//! A Helm release, as Helm stores it in a Secret.

use std::io::Read;

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client, api::ListParams};
use serde::Deserialize;
use serde_json::Value;

use super::Image;
use crate::{commands::installation::Name, kubernetes};

const MAX_UNPACKED_BYTES: u64 = 32 << 20;

/// Its values may hold the token, so it has no `Debug`.
#[derive(Deserialize)]
pub struct Release {
    chart: Chart,
    /// The values that the user gave.
    #[serde(default)]
    config: Value,
}

#[derive(Deserialize)]
struct Chart {
    metadata: Metadata,
    #[serde(default)]
    values: Value,
}

#[derive(Deserialize)]
struct Metadata {
    name: String,
    version: String,
}

impl Release {
    /// The revision that is deployed, if the user may read it.
    pub async fn read(kube: &Client, name: &Name) -> Option<Self> {
        let deployed = ListParams::default().labels(&format!("owner=helm,status=deployed,name={}", name.name));
        let api = Api::<Secret>::namespaced(kube.clone(), &name.namespace);
        let secret = kubernetes::call(api.list(&deployed)).await.ok()?.items.pop()?;
        let packed = BASE64_STANDARD.decode(&secret.data?.get("release")?.0).ok()?;
        let json = flate2::read::GzDecoder::new(packed.as_slice()).take(MAX_UNPACKED_BYTES);
        serde_json::from_reader(std::io::BufReader::new(json)).ok()
    }

    pub fn chart_name(&self) -> &str {
        &self.chart.metadata.name
    }

    pub fn chart_version(&self) -> &str {
        &self.chart.metadata.version
    }

    /// The version that the chart has in the Go CCM's source tree.
    pub fn is_unpublished(&self) -> bool {
        self.chart_version() == "0.0.0"
    }

    /// An empty tag stays empty, so that after going back the image follows the chart's version again.
    pub fn image(&self) -> Image {
        let text = |pointer| match self.value(pointer) {
            Some(Value::String(text)) => text.clone(),
            Some(Value::Number(number)) => number.to_string(),
            _ => String::new(),
        };
        Image { repository: text("/image/repository"), tag: text("/image/tag") }
    }

    pub fn extra_arguments(&self) -> Vec<String> {
        self.value("/extraArgs").and_then(|list| Vec::deserialize(list).ok()).unwrap_or_default()
    }

    fn value(&self, pointer: &str) -> Option<&Value> {
        self.config.pointer(pointer).or(self.chart.values.pointer(pointer))
    }
}
