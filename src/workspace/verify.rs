//! A `verify` command: the user's own check of a run's work, on the host and under the supervisor.

use std::path::Path;
use std::time::Duration;

use tokio::io::AsyncReadExt;

use crate::run::{Check, Env, limits, text};
use crate::supervisor::{Command, Tree, suspension};

/// After its tree is gone, only a process that is out of our reach can hold the output open.
const DRAIN: Duration = Duration::from_secs(1);

pub const PROJECT_FILE: &str = ".pi/delegate/project.json";
const DEPENDENCY_FOLDERS: [&str; 5] = ["node_modules", ".venv", "venv", "vendor", "deps"];
/// What shells and runtimes say of a program or a package that is not there, in lower case.
const MISSING_SIGNS: [&str; 7] = [
    ": not found",
    "command not found",
    "cannot find module",
    "cannot find package",
    "module_not_found",
    "no module named",
    "could not find gem",
];

/// For a check that failed in `copy`: what to do, if the reason may be that a copy has none of the ignored files.
pub fn advice_on_dependencies(check: &Check, project: &Path, copy: &Path) -> Option<String> {
    let is_missing = |name: &&str| project.join(name).is_dir() && !copy.join(name).exists();
    let (missing, output): (Vec<_>, _) =
        (DEPENDENCY_FOLDERS.into_iter().filter(is_missing).collect(), check.output_tail().to_lowercase());
    let has_sign =
        matches!(check, Check::Exited { code: 127, .. }) || MISSING_SIGNS.iter().any(|sign| output.contains(sign));
    let what = if missing.is_empty() { "the files that git ignores".to_owned() } else { missing.join(" and ") };
    (check.has_failed() && (has_sign || !missing.is_empty())).then(|| {
        format!("The copy lacks {what}, which may be why the check failed. Name a `setup` command in {PROJECT_FILE}, or list such paths in .worktreeinclude.")
    })
}

/// Ends when the command does, at `timeout`, or when `stopped` gives a reason.
pub async fn run(
    script: &str,
    cwd: &Path,
    env: Env,
    timeout: Duration,
    stopped: impl Future<Output = String>,
) -> Check {
    let command = Command { like_a_terminal: true, ..Command::shell(script, cwd, env) };
    let (mut tree, pipes) = match Tree::spawn(&command) {
        Ok(spawned) => spawned,
        Err(error) => {
            return Check::Unfinished { why: format!("cannot start it: {error}"), output_tail: String::new() };
        }
    };
    drop((pipes.stdin, pipes.stderr));
    let (mut stdout, mut tail) = (pipes.stdout, Vec::new());
    let ending = {
        let read = async {
            while let Ok(1..) = stdout.read_buf(&mut tail).await {
                tail.drain(..tail.len().saturating_sub(2 * limits::VERIFY_OUTPUT_BYTES));
                tail.reserve(64 * 1024);
            }
        };
        let wait = async {
            let ending = tokio::select! {
                code = tree.exited() => code.ok_or_else(|| "it was killed".to_owned()),
                () = suspension::sleep(timeout) => Err(format!("no end in {}", text::duration(timeout.as_millis() as u64))),
                why = stopped => Err(why),
            };
            tree.end().await;
            ending
        };
        tokio::pin!(read, wait);
        tokio::select! {
            () = &mut read => wait.await,
            ending = &mut wait => {
                let _ = tokio::time::timeout(DRAIN, read).await;
                ending
            }
        }
    };
    let output = String::from_utf8_lossy(&tail);
    let output_tail = text::tail(text::clean(&output).trim(), limits::VERIFY_OUTPUT_BYTES).to_owned();
    match ending {
        Ok(code) => Check::Exited { code, output_tail },
        Err(why) => Check::Unfinished { why, output_tail },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn check(script: &str, timeout: Duration) -> Check {
        run(script, Path::new("/"), crate::testing::system_env(), timeout, std::future::pending()).await
    }

    #[tokio::test]
    async fn the_end_of_both_streams_is_kept_and_a_background_job_holds_nothing_up() {
        let check = check("seq 100000; echo oops >&2; sleep 300 & exit 3", limits::VERIFY_TIMEOUT).await;
        assert_eq!((check.to_string().as_str(), check.output_tail().len()), ("failed (exit 3)", 2000));
        assert!(check.output_tail().ends_with("100000\noops"));
    }

    #[tokio::test]
    async fn a_command_that_does_not_end_has_failed() {
        assert_eq!(check("sleep 300", Duration::from_secs(1)).await.to_string(), "failed (no end in 1s)");
    }
}
