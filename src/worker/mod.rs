//! The kinds of worker. A worker starts by being polled, and its future ends only when all that it started is gone.

mod blocked_write;
mod confinement;
mod connection;
mod orders;
mod pi_session;
mod process;
pub mod remote;
#[cfg(test)]
pub mod scripted;
mod shell;

pub use confinement::{is_under_subagents_sandbox, shell_policy};
pub use connection::framed;
pub use orders::{CHILD_MARKER, Command, Link, Orders};
pub use pi_session::{PiSessions, SessionResources};
pub use process::PiLaunch;
pub use shell::{ShellCommand, ShellExit, Shells};

use self::confinement::confined;
use self::remote::Site;
use crate::harness::Cli;

/// What does a run's work.
#[derive(Clone, Debug)]
pub enum Worker {
    /// Another vendor's CLI.
    Cli(Cli),
    /// The same on another machine, the one in the run's spec.
    Remote(Cli),
    /// A controller's agent in a pi process of its own, with pi's own permissions.
    PiProcess(PiLaunch),
    /// The harness `pi`: a pi session in this process, held to a tier.
    PiHarness(Cli, SessionResources),
    /// A pi session in this process, with pi's own permissions unless it is an agent that has fewer.
    Subagent(SessionResources),
    #[cfg(test)]
    Scripted(scripted::Script),
}

impl Worker {
    /// Its abilities and settings, if it is a harness.
    pub fn cli(&self) -> Option<&Cli> {
        match self {
            Self::Cli(cli) | Self::Remote(cli) | Self::PiHarness(cli, _) => Some(cli),
            _ => None,
        }
    }

    pub fn saves_its_session(&self) -> bool {
        self.cli().is_none_or(|cli| cli.settings.session_persistence != Some(false))
    }

    /// Whether the engine hears of each call that may write before it is made.
    pub fn asks_before_writing(&self) -> bool {
        !matches!(self, Self::Cli(_) | Self::Remote(_) | Self::PiProcess(_))
    }

    /// `site` is the attempt's link to its host, if it has one.
    pub async fn work(&self, orders: Orders<'_>, sessions: &PiSessions, site: Option<&Site>, mut link: Link) {
        let started = match (self, site) {
            (Self::Remote(cli), Some(site)) => site.work(cli, &orders, &mut link).await,
            #[cfg(test)]
            (Self::Scripted(script), _) => return scripted::hand_over(script, &orders, link),
            _ => {
                confined(self.cli(), orders, &mut link, async |orders, link| {
                    self.work_here(orders, sessions, link).await
                })
                .await
            }
        };
        link.fail_unless(started).await;
    }

    async fn work_here(&self, orders: &Orders<'_>, sessions: &PiSessions, link: &mut Link) -> Result<(), String> {
        match self {
            Self::Cli(cli) => process::work_as_cli(cli, orders, link).await,
            Self::PiProcess(launch) => process::work_as_pi(launch, orders, link).await,
            Self::PiHarness(_, resources) | Self::Subagent(resources) => sessions.work(resources, orders, link).await,
            _ => Err("The run has no link to its host.".into()),
        }
    }
}
