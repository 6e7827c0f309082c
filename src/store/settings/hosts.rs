//! The setting `hosts`: the other machines that can take a run.

use std::time::Duration;

use serde::Deserialize;

use super::tolerant;
use crate::run::limits;

/// It has one of `ssh`, `kubernetes` and `command`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct HostSettings {
    /// A destination for your own `ssh`, such as `me@box` or a name from its configuration.
    #[serde(deserialize_with = "tolerant::name")]
    pub ssh: Option<String>,
    /// Each run gets a Job of its own, through your own `kubectl`.
    pub kubernetes: Option<KubernetesSettings>,
    /// The start of a command line, to which `pi-deputy worker` is added.
    pub command: Vec<String>,
    /// Variables that `command` needs beyond the usual ones, such as `AWS_PROFILE`. It may pass them on to the far side.
    pub pass_env: Vec<String>,
    /// The path of `pi-deputy` there, if it is not on PATH.
    #[serde(deserialize_with = "tolerant::name")]
    program: Option<String>,
    /// How many runs work there at once, across all pi processes; 0 for no limit. Otherwise 4.
    #[serde(deserialize_with = "tolerant::count")]
    max_concurrent: Option<usize>,
    /// Paths that git ignores and that are sent all the same, such as `.env.test`.
    #[serde(deserialize_with = "tolerant::paths_in_project")]
    pub include: Vec<String>,
    /// How long a run waits for its worker to start. Otherwise 1 minute for ssh, 5 for a pod and 60 for a command.
    #[serde(deserialize_with = "tolerant::above_zero")]
    start_timeout_ms: Option<u64>,
    /// After how long a silence both ends give the link up. Otherwise 45 seconds.
    #[serde(deserialize_with = "tolerant::above_zero")]
    silence_ms: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct KubernetesSettings {
    /// It has git, Node, pi-deputy and the harnesses. Otherwise that of the template's first container.
    #[serde(deserialize_with = "tolerant::name")]
    pub image: Option<String>,
    /// Otherwise that of the context.
    #[serde(deserialize_with = "tolerant::name")]
    pub namespace: Option<String>,
    /// Otherwise kubectl's current one.
    #[serde(deserialize_with = "tolerant::name")]
    pub context: Option<String>,
    /// The name of a PodTemplate in the namespace, or a YAML file whose path starts with `/` or `~/`.
    #[serde(deserialize_with = "tolerant::name")]
    pub pod_template: Option<String>,
}

impl HostSettings {
    pub fn program(&self) -> &str {
        self.program.as_deref().unwrap_or(env!("CARGO_PKG_NAME"))
    }

    /// `None` means no limit.
    pub fn runs_at_once(&self) -> Option<usize> {
        Some(self.max_concurrent.unwrap_or(limits::HARNESS_RUNS_AT_ONCE)).filter(|limit| *limit > 0)
    }

    pub fn start_timeout(&self) -> Duration {
        let usual = match (&self.ssh, &self.kubernetes) {
            (Some(_), _) => limits::SSH_START,
            (_, Some(_)) => limits::POD_START,
            _ => limits::COMMAND_START,
        };
        self.start_timeout_ms.map_or(usual, Duration::from_millis)
    }

    pub fn silence(&self) -> Duration {
        self.silence_ms.map_or(limits::LINK_SILENCE, Duration::from_millis).max(limits::LEAST_LINK_SILENCE)
    }

    /// What keeps it from being used.
    pub(super) fn fault(&self, name: &str) -> Option<&'static str> {
        let ways = [self.ssh.is_some(), self.kubernetes.is_some(), !self.command.is_empty()];
        match &self.kubernetes {
            _ if !name.starts_with(|first: char| first.is_ascii_alphabetic())
                || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)) =>
            {
                Some("needs a name that starts with a letter, and has only letters, digits, dots and dashes")
            }
            _ if ways.iter().filter(|is_set| **is_set).count() != 1 => {
                Some("needs exactly one of ssh, kubernetes and command")
            }
            Some(KubernetesSettings { image: None, pod_template: None, .. }) => Some("needs an image or a podTemplate"),
            _ => None,
        }
    }
}
