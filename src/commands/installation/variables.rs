//! A container's variables and token, put together from its pod spec as kubelet would.

use std::{collections::BTreeMap, path::Path};

use k8s_openapi::api::core::v1::{ConfigMap, EnvVar, KeyToPath, Secret};
use kube::{Api, Client};
use regex_lite::{Captures, Regex};

use super::Installation;
use crate::{kubernetes, settings::Environment};

const TOKEN_VARIABLES: [&str; 2] = ["LINODE_API_TOKEN", "LINODE_TOKEN"];
/// Flags whose value may differ from pod to pod, and that no command needs.
const PER_POD_FLAGS: [&str; 3] = ["--http-address=", "--bind-address=", "--master="];

/// The keys and values of a Secret or ConfigMap, or why it cannot be read.
type Contents = Result<BTreeMap<String, String>, String>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
enum Kind {
    Secret,
    ConfigMap,
}

pub struct Variables {
    kube: Client,
    namespace: String,
    objects: BTreeMap<(Kind, String), Contents>,
    /// Each value, or why it cannot be read.
    values: BTreeMap<String, Result<String, String>>,
    /// Why each `envFrom` that failed did so. It could have set any variable.
    unread_sources: Vec<String>,
}

impl Variables {
    pub async fn read(kube: &Client, installation: &Installation) -> Self {
        let mut variables = Self {
            kube: kube.clone(),
            namespace: installation.name.namespace.clone(),
            objects: BTreeMap::new(),
            values: BTreeMap::new(),
            unread_sources: Vec::new(),
        };
        for source in installation.container.env_from.iter().flatten() {
            let (kind, name) = match (&source.secret_ref, &source.config_map_ref) {
                (Some(secret), _) => (Kind::Secret, &secret.name),
                (None, Some(config_map)) => (Kind::ConfigMap, &config_map.name),
                (None, None) => continue,
            };
            let prefix = source.prefix.as_deref().unwrap_or_default();
            match variables.contents(kind, name).await {
                Ok(contents) => {
                    variables.values.extend(contents.into_iter().map(|(key, it)| (format!("{prefix}{key}"), Ok(it))));
                }
                Err(why) => variables.unread_sources.push(why),
            }
        }
        for variable in installation.container.env.iter().flatten() {
            if let Some(value) = variables.value_of(variable).await.transpose() {
                variables.values.insert(variable.name.clone(), value);
            }
        }
        variables
    }

    pub fn environment(&self) -> Environment {
        self.values.iter().filter_map(|(name, value)| Some((name, value.as_ref().ok()?))).collect()
    }

    /// The settings that are not known, each with the reason.
    pub fn unreadable(&self) -> impl Iterator<Item = (String, &String)> {
        let settings = self.values.iter().filter(|(name, _)| name.starts_with("LINODE_") && !is_token(name));
        let settings =
            settings.filter_map(|(name, value)| Some((name.escape_debug().to_string(), value.as_ref().err()?)));
        settings.chain(self.unread_sources.iter().map(|why| ("envFrom".into(), why)))
    }

    pub fn expand_arguments(&self, arguments: Vec<String>) -> Vec<String> {
        let is_per_pod = |argument: &String| PER_POD_FLAGS.iter().any(|flag| argument.starts_with(flag));
        let expanded = arguments.into_iter().map(|argument| self.expand(&argument));
        expanded.filter(|argument| !(is_per_pod(argument) && argument.contains("$("))).collect()
    }

    /// The token that the pod would use: its file's, or else its variable's.
    pub async fn token(&mut self, installation: &Installation) -> Result<String, String> {
        // Without the URL that goes with it, the token could be sent to the wrong API.
        let unknown_url = self.values.get("LINODE_URL").and_then(|url| url.as_ref().err());
        if let Some(why) = unknown_url.or(self.unread_sources.first()) {
            return Err(why.clone());
        }
        let environment = self.environment();
        if let Some((secret, key)) = mounted_key(installation, environment.token_file()) {
            let contents = self.contents(Kind::Secret, &secret).await?;
            if let Some(token) = contents.get(&key).filter(|token| !token.trim().is_empty()) {
                return Ok(token.clone());
            }
        }
        if let Some((_, token)) = environment.token_variable() {
            return Ok(token.into());
        }
        let failure = TOKEN_VARIABLES.iter().find_map(|name| self.values.get(*name)?.clone().err());
        Err(failure.unwrap_or("neither a variable nor a mounted Secret holds one".into()))
    }

    /// `None` when the variable stays unset.
    async fn value_of(&mut self, variable: &EnvVar) -> Result<Option<String>, String> {
        let Some(source) = &variable.value_from else {
            return Ok(Some(self.expand(variable.value.as_deref().unwrap_or_default())));
        };
        if let Some(secret) = &source.secret_key_ref {
            return Ok(self.contents(Kind::Secret, &secret.name).await?.remove(&secret.key));
        }
        if let Some(config_map) = &source.config_map_key_ref {
            return Ok(self.contents(Kind::ConfigMap, &config_map.name).await?.remove(&config_map.key));
        }
        if source.field_ref.as_ref().is_some_and(|field| field.field_path == "metadata.namespace") {
            return Ok(Some(self.namespace.clone()));
        }
        Err("it differs from pod to pod".into())
    }

    /// Kubernetes' rule: `$$` is `$`, and a reference to an unknown variable stays as it is. So does one to the token,
    /// since settings are quoted in messages.
    fn expand(&self, text: &str) -> String {
        let reference = Regex::new(r"\$\$|\$\(([^)]*)\)").expect("the pattern is valid");
        let replace = |found: &Captures| match found.get(1).map(|name| name.as_str()) {
            None => "$".into(),
            Some(name) if is_token(name) => found[0].into(),
            Some(name) => self.values.get(name).and_then(|value| value.clone().ok()).unwrap_or(found[0].into()),
        };
        reference.replace_all(text, replace).into_owned()
    }

    async fn contents(&mut self, kind: Kind, name: &str) -> Contents {
        let key = (kind, name.to_owned());
        if let Some(known) = self.objects.get(&key) {
            return known.clone();
        }
        let contents = self.fetch(kind, name).await.map_err(|error| format!("cannot read {kind} {name:?}: {error}"));
        self.objects.insert(key, contents.clone());
        contents
    }

    /// An object that does not exist is empty: either it is optional, or the pod does not run.
    async fn fetch(&self, kind: Kind, name: &str) -> Result<BTreeMap<String, String>, kubernetes::Error> {
        if kind == Kind::ConfigMap {
            let api = Api::<ConfigMap>::namespaced(self.kube.clone(), &self.namespace);
            return Ok(kubernetes::call(api.get_opt(name)).await?.and_then(|it| it.data).unwrap_or_default());
        }
        let api = Api::<Secret>::namespaced(self.kube.clone(), &self.namespace);
        let data = kubernetes::call(api.get_opt(name)).await?.and_then(|it| it.data).unwrap_or_default();
        Ok(data.into_iter().map(|(key, bytes)| (key, String::from_utf8_lossy(&bytes.0).into_owned())).collect())
    }
}

fn is_token(variable: &str) -> bool {
    TOKEN_VARIABLES.contains(&variable)
}

/// The Secret and key that are mounted at `file`.
fn mounted_key(installation: &Installation, file: &Path) -> Option<(String, String)> {
    let mounts = installation.container.volume_mounts.iter().flatten();
    let mount =
        mounts.filter(|mount| file.starts_with(&mount.mount_path)).max_by_key(|mount| mount.mount_path.len())?;
    let volume = installation.pod.volumes.iter().flatten().find(|volume| volume.name == mount.name)?;
    let in_volume =
        Path::new(mount.sub_path.as_deref().unwrap_or_default()).join(file.strip_prefix(&mount.mount_path).ok()?);
    let locate = |secret: &String, items: &Option<Vec<KeyToPath>>| {
        let key = match items {
            Some(items) => items.iter().find(|item| Path::new(&item.path) == in_volume)?.key.clone(),
            None => in_volume.file_name()?.to_str()?.into(),
        };
        Some((secret.clone(), key))
    };
    if let Some(secret) = &volume.secret {
        return locate(secret.secret_name.as_ref()?, &secret.items);
    }
    let sources = volume.projected.as_ref()?.sources.iter().flatten();
    sources.filter_map(|source| source.secret.as_ref()).find_map(|secret| locate(&secret.name, &secret.items))
}
