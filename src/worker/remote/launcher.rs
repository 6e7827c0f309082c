//! The program that reaches a host and starts `pi-deputy worker` there, and what its failures mean.

use std::time::Duration;

use super::host::Host;
use super::kubernetes::Pod;
use crate::store::settings::HostSettings;
use crate::supervisor::Command;

/// No prompt can reach a terminal. A master connection that we started would end with our run, and cut off the others
/// that share it; one that the user has open is used. An unattended agent does not get the user's ssh keys.
/// A quiet ssh would not say why it has failed.
const SSH_OPTIONS: [&str; 6] = [
    "ForwardAgent=no",
    "BatchMode=yes",
    "ControlMaster=no",
    "RemoteCommand=none",
    "ConnectTimeout=30",
    "LogLevel=INFO",
];
/// A launcher such as `srun` hands its whole environment on, so it gets only these, which hold no key.
const USUAL_VARIABLES: [&str; 13] = [
    "PATH",
    "HOME",
    "PWD",
    "USER",
    "LOGNAME",
    "SHELL",
    "LANG",
    "TZ",
    "TMPDIR",
    "XDG_RUNTIME_DIR",
    "SLURM_CONF",
    "DOCKER_HOST",
    "SYSTEMROOT",
];
const SSH_FAILED: i32 = 255;
const NOT_FOUND: i32 = 127;

pub struct Launcher {
    pub command: Command,
    pub pod: Option<Pod>,
}

impl Host {
    /// `lifetime` bounds a pod. `tell` is given what the start waits for.
    pub(super) async fn launcher(
        &self,
        lifetime: Duration,
        tell: &(dyn Fn(String) + Sync),
    ) -> Result<Launcher, String> {
        let HostSettings { ssh, kubernetes, command: prefix, pass_env, .. } = &self.settings;
        let (mut command, pod) = match (ssh, kubernetes) {
            (Some(destination), _) => {
                let mut ssh = self.command("ssh")?;
                ssh.args(["-T"]).args(SSH_OPTIONS.iter().flat_map(|option| ["-o", option])).args(["--", destination]);
                (ssh, None)
            }
            (_, Some(cluster)) => {
                let pod = Pod::start(self, cluster, lifetime, tell).await?;
                (pod.exec(), Some(pod))
            }
            _ => {
                let mut command = self.command(prefix.first().map_or("", String::as_str))?;
                command.args(prefix.iter().skip(1));
                command.env.retain(|name, _| {
                    USUAL_VARIABLES.contains(&name.to_uppercase().as_str()) || pass_env.contains(name)
                });
                (command, None)
            }
        };
        command.args([self.settings.program(), "worker"]);
        Ok(Launcher { command, pod })
    }

    /// sshd drops some of many connections that come at once, and ssh does not always say so.
    pub(super) fn is_dropped_in_a_burst(&self, code: Option<i32>, stderr: &str) -> bool {
        let is_unexplained = self.settings.ssh.is_some() && code == Some(SSH_FAILED) && stderr.trim().is_empty();
        is_unexplained
            || ["kex_exchange_identification", "Exceeded MaxStartups"].iter().any(|words| stderr.contains(words))
    }

    /// Why the launcher has ended before the worker answered.
    pub(super) fn cause(&self, code: Option<i32>, stderr: &str) -> String {
        let says = |words: &str| stderr.contains(words);
        let advice = match self.settings.ssh.as_ref().filter(|_| code == Some(SSH_FAILED)) {
            Some(_) if says("IDENTIFICATION HAS CHANGED") => {
                return "its host key has changed. Find out why before you update your known_hosts".into();
            }
            Some(destination) if says("Host key verification failed") => {
                format!("its host key is unknown. Run `ssh {destination}` once in a terminal, and check the key")
            }
            Some(destination) if says("Permission denied") => {
                format!(
                    "it refused your key, and ssh may not ask for a password. Load a key with `ssh-add` until `ssh {destination}` asks nothing"
                )
            }
            Some(_) => "ssh could not connect".into(),
            None if code == Some(NOT_FOUND) || says("No such file") || says("not found") => self.lacks_program(),
            None => format!("its launcher ended{}", code.map(|code| format!(" with code {code}")).unwrap_or_default()),
        };
        if stderr.is_empty() { advice } else { format!("{advice} ({})", stderr.trim_end_matches('.')) }
    }
}
