//! A fan-out's one result: a table, then each member's own result, in the order of the request.

use std::sync::Arc;

use serde_json::json;

use super::reply::Reply;
use super::result::{Header, RunResult, Tone};
use super::{harness_run, of_run};
use crate::engine::Mark;
use crate::run::{Finished, Spend, Status, text};

/// `members` is not empty. Each shows at most `room` characters of its answer.
pub fn reply(members: &[Arc<Finished>], room: usize) -> Reply {
    let mut members: Vec<_> = members.iter().map(Arc::as_ref).collect();
    members.sort_by_key(|member| member.spec.fanout.as_ref().map(|fanout| fanout.place));
    let (first, replies) =
        (&members[0].spec, members.iter().map(|member| harness_run::reply(member, room)).collect::<Vec<_>>());
    let (id, absent) = first.fanout.as_ref().map_or(("", &[][..]), |fanout| (&fanout.id, &fanout.absent));

    let ok = members.iter().filter(|member| member.outcome.is_ok()).count();
    let has = |status| members.iter().any(|member| member.outcome.status() == status);
    let status = [Status::Done, Status::Interrupted, Status::Stopped]
        .into_iter()
        .find(|status| has(*status))
        .unwrap_or(Status::Failed);
    let spend: Spend = members.iter().map(|member| member.outcome.snapshot.spend).sum();
    let title = format!("delegate fan-out {status}, {ok}/{} ok", members.len());
    let elapsed_ms = members.iter().map(|member| member.outcome.snapshot.elapsed_ms).max().unwrap_or(0);
    let mode = text::one_line(first.mode().unwrap_or_default(), 100);
    let header = Header::new(title, vec![mode.clone()], spend, None, elapsed_ms).by([mode]);
    let left_out = absent.chunk_by(|first, next| first.why == next.why).map(|alike| {
        let names: Vec<_> = alike.iter().map(|absent| absent.harness.as_str()).collect();
        format!("Left out {}: {}", names.join(", "), text::one_line(&alike[0].why, 500))
    });
    let has_work = members
        .iter()
        .any(|member| member.outcome.snapshot.changes.as_ref().is_some_and(|changes| !changes.is_empty()));
    let advice = has_work.then(|| {
        Tone::ForModel
            .of("Nothing is applied yet. delegate_changes, or /delegate diff, verify and apply, take a member's id.")
    });
    let facts =
        [Tone::FinePrint.of(format!("Fan-out: {id}"))].into_iter().chain(of_run::subject_fact(first)).chain(advice);
    let facts = facts.chain(left_out.map(|fact| Tone::Notable.of(fact))).collect();
    let views: Vec<_> =
        replies.iter().filter_map(Reply::view).map(|view| RunResult { task: None, ..view.clone() }).collect();

    let named = |wanted| {
        absent.iter().filter(|absent| absent.is_unknown == wanted).map(|absent| &absent.harness).collect::<Vec<_>>()
    };
    let marks = members.iter().map(|member| Mark::Result { key: member.key.clone() }).collect();
    let details = json!({
        "fanout": true,
        "fanoutId": id,
        "harness": "all",
        "mode": first.mode(),
        "harnesses": members.iter().map(|member| member.spec.harness()).collect::<Vec<_>>(),
        "skipped": named(false),
        "unknown": named(true),
        "totalCostUsd": spend.usd,
        "runs": replies.iter().map(|reply| &reply.details).collect::<Vec<_>>(),
    });
    let result = RunResult {
        header,
        status,
        is_ok: ok == members.len(),
        needs_caution: ok < members.len() || views.iter().any(|view| view.needs_caution),
        task: Some(of_run::subject(first)),
        facts,
        body: table(&members),
        check_output: None,
        foot: String::new(),
        members: views,
    };
    Reply::of_result(result, details).marked(Mark::Several { marks })
}

fn table(members: &[&Finished]) -> String {
    let has_worktrees = members.iter().any(|member| member.spec.own_copy().is_some());
    let row = |cells: [String; 7], changes: String| cells.into_iter().chain(has_worktrees.then_some(changes)).collect();
    let heading =
        row(["harness", "id", "status", "time", "tokens", "cost", "verify"].map(String::from), "changes".into());
    let rows = members.iter().map(|Finished { key, spec, outcome, .. }| {
        let snapshot = &outcome.snapshot;
        let cells = [
            spec.harness().into_iter().chain(spec.asked.model.as_deref()).collect::<Vec<_>>().join(":"),
            key.id.to_string(),
            outcome.verdict(),
            text::duration(snapshot.elapsed_ms),
            text::token_count(snapshot.spend.tokens.total()),
            snapshot.spend.cost_text(),
            snapshot.check.as_ref().map_or("—".into(), ToString::to_string),
        ];
        row(cells, snapshot.changes.as_ref().map_or("—".into(), ToString::to_string))
    });
    text::table([heading].into_iter().chain(rows))
}
