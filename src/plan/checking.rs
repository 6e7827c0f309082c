//! Runs a check for a call, when no run is at work.

use std::path::Path;
use std::time::Duration;

use futures_util::FutureExt;

use super::call::Call;
use crate::run::{Check, Env, limits};
use crate::worker::CHILD_MARKER;
use crate::worker::remote::{Host, Purpose, Site};
use crate::workspace::worktree::{self, Worktree};
use crate::workspace::{confined_git_env, verify};

/// Cancelling the call ends the command.
pub struct Checker<'a> {
    pub call: &'a Call,
    pub cwd: &'a Path,
    pub setup: Option<&'a str>,
    pub script: &'a str,
}

impl Checker<'_> {
    pub async fn in_project(&self) -> Check {
        self.run(self.script, self.call.caller.env.clone(), limits::VERIFY_TIMEOUT).await
    }

    /// Sets the copy up first, if that is due.
    pub async fn in_copy(&self, worktree: &mut Worktree) -> Result<Check, String> {
        let env = confined_git_env(self.call.caller.env.clone(), worktree.folder());
        worktree.revert_check().await?;
        if let Some(host) = worktree.record().host.clone() {
            return self.on_host(&host, worktree).await;
        }
        if let Some(setup) = self.setup.filter(|_| !worktree.is_set_up())
            && let Some(failed) = worktree.set_up(self.run(setup, env.clone(), limits::SETUP_TIMEOUT)).await?
        {
            return Ok(failed);
        }
        worktree.check(self.script, self.run(self.script, env, limits::VERIFY_TIMEOUT)).await
    }

    /// What a host has written is never run on this machine.
    async fn on_host(&self, name: &str, worktree: &mut Worktree) -> Result<Check, String> {
        let (call, stopped) = (self.call, &self.call.cancellation.token);
        let host = Host::named(name, &*call.settings().map_err(|refusal| refusal.message)?, &call.caller.env)?;
        let checking = async {
            let mut site = Site::reach(host, limits::SETUP_TIMEOUT + limits::VERIFY_TIMEOUT, &|_| {}).await?;
            // The run's own folder there may hold work that never came back, and a `setup` from before an update.
            site.open(&call.worktrees(), worktree::new_name()).await?;
            site.fill(worktree, false).await?;
            if let Some(setup) = self.setup {
                site.set_up(setup, self.cwd).await?;
            }
            let check = site.run(self.script, self.cwd, Purpose::Verify, std::future::pending()).await;
            site.close().await;
            Ok::<_, String>(check)
        };
        let unfinished = || Ok(Check::Unfinished { why: "it was stopped".into(), output_tail: String::new() });
        let check = stopped.run_until_cancelled(checking).await.unwrap_or_else(unfinished);
        let check = check.map_err(|cause| cause.trim_end_matches('.').to_owned())?;
        worktree.note_check(self.script, &check).map(|()| check)
    }

    async fn run(&self, script: &str, mut env: Env, timeout: Duration) -> Check {
        env.insert(CHILD_MARKER.into(), "check".into());
        let stopped = self.call.cancellation.token.cancelled().map(|()| "it was stopped".to_owned());
        verify::run(script, self.cwd, env, timeout, stopped).await
    }
}
