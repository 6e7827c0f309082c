//! `/delegate rerun`: a past request again, with today's template. What is stored never widens a run.

use super::grammar::{self, Flags};
use super::history::{ShownHistory, ran_on};
use crate::plan::targets::records_of_fanout;
use crate::plan::{Allowances, Origin, PlanContext, RunRequest};
use crate::run::{Refusal, RunId};
use crate::store::history::{self, Record};

const OWN_FLAGS: [&str; 5] = ["--here", "--fanout", "--resume", "--long-task", "--trust-origin"];

pub async fn request(
    context: &PlanContext<'_>,
    shown: &ShownHistory,
    typed: &str,
    pinned_harness: Option<&str>,
) -> Result<(RunRequest, Origin), Refusal> {
    let (own, rest): (Vec<_>, Vec<_>) = typed.split(' ').partition(|word| OWN_FLAGS.contains(word));
    let mut flags = Flags::new(!context.settings.hosts.is_empty());
    let rest = grammar::take_flags(&rest.join(" "), &mut flags)?;
    let mut target = rest.trim();
    grammar::take_switches(&mut target, &mut flags);
    flags.check_verify(target)?;
    let all = history::all(&context.call.engine.home);
    let record = choose(context, shown, &all, target, pinned_harness).await?;
    check(context, &record, &own)?;

    let (asked, input) = (flags.request, record.input.clone());
    let fanout = own
        .contains(&"--fanout")
        .then(|| record.fanout_id.clone().ok_or_else(|| Refusal::invalid("That run was no part of a fan-out.")))
        .transpose()?;
    let with_model = |member: Record| match member.input.model.filter(|_| asked.model.is_none()) {
        Some(model) => format!("{}:{model}", member.harness),
        None => member.harness,
    };
    let members =
        fanout.as_ref().map(|id| records_of_fanout(all, id).into_iter().map(with_model).collect::<Vec<_>>().join(","));
    let resumes = own.contains(&"--resume");
    if resumes && fanout.is_none() && record.session_id.is_none() {
        return Err(Refusal::unavailable("That run left no session. Leave out --resume."));
    }
    let resume_fanout = fanout.filter(|_| resumes);
    let widest = record.permission.filter(|_| asked.mode.is_none());
    let model = asked.model.clone().or(input.model.filter(|_| members.is_none()));
    let request = RunRequest {
        task: input.task,
        harness: asked
            .harness
            .or(members)
            .or(Some(pinned_harness.map_or(record.harness.clone(), String::from)))
            .filter(|_| resume_fanout.is_none()),
        mode: asked.mode.or(Some(record.mode.clone())),
        scope: asked.scope.or(input.scope),
        pr: asked.pr.or(input.pr),
        model,
        thinking: asked.thinking.or(input.thinking),
        host: asked.host.or(input.host),
        rounds: asked.rounds.or(input.rounds),
        reviewer: asked.reviewer.or(input.reviewer),
        worktree: asked.worktree.or(Some(input.worktree && !resumes)),
        session_id: asked.session_id.or(record.session_id.clone().filter(|_| resumes && resume_fanout.is_none())),
        resume_fanout,
        ..asked
    };
    let recorded = Allowances {
        budget_usd: input.budget_usd,
        timeout_sec: input.timeout_sec,
        add_dirs: input.add_dirs.unwrap_or_default(),
    };
    let knows_task = record.was_typed() || own.contains(&"--long-task");
    Ok((request, Origin::Rerun { verify: flags.verify, recorded, widest, knows_task }))
}

async fn choose(
    context: &PlanContext<'_>,
    shown: &ShownHistory,
    all: &[Record],
    target: &str,
    pinned_harness: Option<&str>,
) -> Result<Record, Refusal> {
    let is_id = target.starts_with("run_") && !target.contains(char::is_whitespace);
    let found = match target.parse() {
        _ if is_id => all.iter().find(|record| record.run_id.as_deref() == Some(target)).cloned(),
        _ if target.parse::<RunId>().is_ok() => {
            let ended = context.call.engine.find(context.call.session(), target).await?.1;
            all.iter()
                .rfind(|record| ended.as_ref().is_some_and(|ended| ended.transcript == record.transcript))
                .cloned()
        }
        Err(_) if !target.is_empty() => {
            return Err(Refusal::invalid(
                "rerun takes a number or a run id, and no new task. To give a task that starts with this word, put a mode before it.",
            ));
        }
        _ if !context.call.engine.host.has_ui() => {
            return Err(Refusal::no_consent(
                "Where nobody can confirm, rerun needs a run id. /delegate history has them.",
            ));
        }
        Ok(number) => shown.numbered(number),
        Err(_) => {
            let mut whole = all
                .iter()
                .filter(|record| record.run_id.is_some() && !record.partial && record.harness != history::SUBAGENT)
                .cloned();
            match pinned_harness {
                Some(name) => whole.find(ran_on(context, name).await),
                None => whole.next(),
            }
        }
    };
    found.ok_or_else(|| Refusal::invalid("There is no such run. /delegate history numbers them."))
}

fn check(context: &PlanContext, record: &Record, own: &[&str]) -> Result<(), Refusal> {
    let problem = if record.run_id.is_none() {
        "That transcript has no record of its request, so it cannot be run again.".to_owned()
    } else if record.harness == history::SUBAGENT {
        "That was a subagent, which only pi's model starts. Ask it for another.".to_owned()
    } else if record.input.task_truncated || record.input.scope_truncated {
        "That request was too long to be stored whole, so it cannot be run again. Its transcript has the task."
            .to_owned()
    } else if record.cwd != context.call.caller.cwd && !own.contains(&"--here") {
        format!("That run was in {}. Add --here to run it in this folder.", record.cwd.display())
    } else if !record.was_typed() && !context.call.engine.host.has_ui() && !own.contains(&"--trust-origin") {
        "A model wrote that request, and nobody can confirm it here. Add --trust-origin to run it all the same."
            .to_owned()
    } else {
        return Ok(());
    };
    Err(Refusal::invalid(problem))
}
