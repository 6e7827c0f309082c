//! The program `pi-deputy`: `/delegate`'s grammar on a shell's arguments, with no pi.

use std::path::PathBuf;

use serde::Deserialize;
use ts_rs::TS;

use super::state::App;
use crate::delegate::{self, COMMAND_NAME};
use crate::host::{Caller, TrustFacts, TypedCommand};
use crate::render::{Printout, Reply};
use crate::run::{Env, Refusal};
use crate::worker::CHILD_MARKER;
use crate::worker::remote::{self, FarMachine};

const APPROVE: &str = "--approve";
const HELP: &str = r#"pi-deputy hands a task to a coding agent, such as Claude Code or Codex, and prints its result.

Usage: pi-deputy [harness] [mode] [flags] <task>

  pi-deputy codex review                      Review your uncommitted changes, read-only
  pi-deputy claude ask "why does login fail?" Answer a question
  pi-deputy claude implement "add retries" --worktree --verify="npm test"
  pi-deputy a1 "mind the timeout too"         Go on with the run a1
  pi-deputy diff a1                           Show a copy's changes; also verify, apply, update, discard
  pi-deputy undo                              Take back the last apply
  pi-deputy status [harness or host]          Show what is installed, and who pays
  pi-deputy list | history | worktrees        List the agents, past runs, or copies to apply
  pi-deputy prune 30d [--yes]                 Show, or remove, what old runs have left on the disk
  pi-deputy worker                            Serve another machine's runs; ssh or kubectl starts it

Without a mode such as ask or review, a run edits your files.

Flags:
  --worktree          Edit a private copy, which you apply afterwards
  --host=NAME         Work on a machine from the setting delegate.hosts
  --verify=COMMAND    Check the work; --rounds=N has failures fixed, and --reviewer=NAME adds a review
  --model=NAME        Also --thinking=, --scope=, --pr=, --from=, --title= and --resume=
  --budget=DOLLARS    Also --timeout=SECONDS
  --approve           Trust this project's agents, hooks and commands for this call
  --allow-dangerous   Run with no restrictions
  --json              Print one JSON object

Exit codes: 0 for success; 1 for a run, check or review that failed; 2 if nothing was done; 130 after Ctrl-C.
Settings are under "delegate" in ~/.pi/agent/settings.json."#;

/// How the program was started.
#[derive(Deserialize, TS)]
pub struct Invocation {
    args: Vec<String>,
    cwd: PathBuf,
    #[ts(type = "Record<string, string | undefined>")]
    env: Env,
}

/// The text that a person would type. A shell has taken the quotes off a flag's value, so they are put back.
fn typed_text(args: &[String]) -> Result<String, Refusal> {
    let first = args.iter().find(|arg| !arg.starts_with("--"));
    if first.is_some_and(|arg| arg.contains(char::is_whitespace) && delegate::reads_as_command(arg)) {
        return Err(Refusal::invalid(
            "That could be a task or a command. Put a harness before a task, and leave the quotes off a command.",
        ));
    }
    let quoted = |arg: &String| match arg
        .split_once('=')
        .filter(|(name, _)| name.starts_with("--") && !name.contains(char::is_whitespace))
    {
        Some((name, value))
            if name == "--verify" || value.contains(|c: char| c.is_whitespace() || "\"'“‘".contains(c)) =>
        {
            let quotes = [('"', '"'), ('\'', '\''), ('“', '”'), ('‘', '’')]
                .into_iter()
                .find(|(_, close)| !value.contains(*close));
            let too_many =
                || Refusal::invalid(format!("The value of {name} has every kind of quote. Put it in a script."));
            quotes.map(|(open, close)| format!("{name}={open}{value}{close}")).ok_or_else(too_many)
        }
        // Inside a task that the shell has quoted, it is somebody's text, and could run a command or lift a limit.
        None if arg.contains(char::is_whitespace) && delegate::has_flag(arg) => Err(Refusal::invalid(
            "The task has one of pi-deputy's flags in it. Make that an argument of its own, or put it in backticks if it is text.",
        )),
        _ => Ok(arg.clone()),
    };
    Ok(args.iter().filter(|arg| *arg != APPROVE).map(quoted).collect::<Result<Vec<_>, _>>()?.join(" "))
}

async fn command(app: &App, Invocation { args, cwd, env }: Invocation) -> Reply {
    let has = |flag: &str| args.iter().any(|arg| arg == flag);
    let text = match typed_text(&args) {
        Ok(_) if env.contains_key(CHILD_MARKER) => {
            Err(Refusal::no_consent("A run of pi-deputy cannot start runs of its own."))
        }
        text => text,
    };
    let text = match text {
        Ok(text) => text,
        Err(refusal) => return Reply { is_for_script: has("--json"), ..refusal.into() },
    };
    let call = app.open_call(Caller {
        id: env!("CARGO_PKG_NAME").into(),
        session: Some(app.engine.sessions.open_for_command_line(&cwd).await),
        trust: Some(TrustFacts { pi_trusts: true, has_approve_flag: has(APPROVE), pi_decided: false }),
        allows_danger: Some(has("--allow-dangerous")),
        cwd,
        env,
        ..Caller::default()
    });
    // In pi it can be a word of the task. An argument of its own is meant as the flag.
    let hosts = args.iter().filter_map(|arg| arg.strip_prefix("--host="));
    let unknown = call.settings().ok().and_then(|settings| hosts.filter_map(|name| settings.host(name).err()).next());
    let typed = TypedCommand { name: COMMAND_NAME.into(), text };
    let reply = match unknown {
        Some(fault) => Refusal::invalid(fault).into(),
        None => delegate::run_command(&call, &app.shown_history, &typed).await,
    };
    Reply { is_for_script: reply.is_for_script || has("--json"), ..reply }
}

pub async fn main(app: &App, invocation: Invocation) -> Printout {
    let served = match invocation.args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["worker"] => {
            let machine = FarMachine { home: app.engine.home.clone(), env: invocation.env };
            remote::serve(&machine, tokio::io::stdin(), tokio::io::stdout()).await
        }
        ["worker", "--hold"] => remote::hold().await,
        ["--version" | "-V"] => return Printout::saying(concat!("pi-deputy ", env!("CARGO_PKG_VERSION"))),
        [] | ["help"] => return Printout::saying(HELP),
        ref args if args.contains(&"--help") || args.contains(&"-h") => return Printout::saying(HELP),
        _ => {
            let reply = command(app, invocation).await;
            remote::finish_deleting_jobs().await;
            return Printout::for_a_shell(&reply);
        }
    };
    served.map_or_else(|cause| Printout::for_a_shell(&Refusal::unavailable(cause).into()), |()| Printout::default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_stays_whole_and_a_task_cannot_bring_a_flag() {
        let typed = |args: &[&str]| typed_text(&args.iter().map(|arg| arg.to_string()).collect::<Vec<_>>()).ok();
        assert_eq!(
            typed(&["--verify=make", "--approve", "fix it", "--model=a"]).unwrap(),
            "--verify=\"make\" fix it --model=a"
        );
        assert_eq!(typed(&["--verify=grep \"a b\" c"]).unwrap(), "--verify='grep \"a b\" c'");
        assert_eq!(typed(&["ask", "why does `--verify=x` fail"]).unwrap(), "ask why does `--verify=x` fail");
        assert_eq!([typed(&["discard a4"]), typed(&["--json", "a1 go on"])], [None, None]);
        for task in ["fix it --verify=reboot", "fix it --allow-dangerous", "--budget=9 fix it", "fix it --worktree"] {
            assert_eq!(typed(&["claude", task]).filter(|text| !text.contains('"')), None, "{task}");
        }
    }
}
