//! `/delegate history`: past runs, newest first and numbered.

use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use parking_lot::Mutex;
use serde_json::json;

use crate::plan::PlanContext;
use crate::render::{Choice, Reply, ReplyKind};
use crate::run::{Refusal, text};
use crate::store::history::{self, Record};

const USUAL_ROWS: usize = 20;
const MOST_ROWS: usize = 1_000;
const TASK_CHARS: usize = 60;

/// The rows that were last shown, whose numbers `rerun` takes.
#[derive(Default)]
pub struct ShownHistory(Mutex<Vec<Record>>);

impl ShownHistory {
    pub(super) fn numbered(&self, number: usize) -> Option<Record> {
        self.0.lock().get(number.checked_sub(1)?).cloned()
    }
}

fn since(value: &str) -> Option<Timestamp> {
    let ago = || Timestamp::now().checked_sub(text::age(value, Duration::ZERO)?).ok();
    let local =
        || Some(value.parse::<jiff::civil::DateTime>().ok()?.to_zoned_datetime(TimeZone::system()).ok()?.timestamp());
    ago().or_else(|| value.parse().ok()).or_else(local)
}

/// For the records of the program that `name` reaches here. `amp` can be omp, and was in pi-harness-delegate's.
pub async fn ran_on(context: &PlanContext<'_>, name: &str) -> impl Fn(&Record) -> bool + use<> {
    let name = name.to_lowercase();
    let reached = context.registry().find(&name).await.map_or(name.clone(), |cli| cli.name);
    move |record| {
        [&name, &reached].contains(&&record.harness) || reached == "omp" && record.harness == "amp" && !record.is_ours()
    }
}

pub async fn history(context: &PlanContext<'_>, shown: &ShownHistory, filters: &[String]) -> Result<Reply, Refusal> {
    let (mut records, mut limit) = (history::all(&context.call.engine.home), USUAL_ROWS);
    for filter in filters {
        let wrong = |expected: &str| {
            Refusal::invalid(format!("{:?} is no filter. Use {expected}.", text::one_line(filter, 60)))
        };
        match filter.split_once('=').unwrap_or((filter, "")) {
            ("--failed", "") => records.retain(|record| !record.is_ok()),
            ("--ok", "") => records.retain(Record::is_ok),
            ("--mode", mode) if !mode.is_empty() => records.retain(|record| record.mode.eq_ignore_ascii_case(mode)),
            ("--limit", rows) => {
                limit = rows
                    .parse()
                    .ok()
                    .filter(|rows| (1..=MOST_ROWS).contains(rows))
                    .ok_or_else(|| wrong("--limit=1 to 1000"))?
            }
            ("--since", time) => {
                let since = since(time).ok_or_else(|| wrong("--since=90m, 2d, 2026-10-05 or an ISO time"))?;
                records.retain(|record| record.started_at >= since);
            }
            ("--harness", history::SUBAGENT) => records.retain(|record| record.harness == history::SUBAGENT),
            ("--harness", name) | (name, "") if context.registry().kind_of(&name.to_lowercase()).is_some() => {
                records.retain(ran_on(context, name).await)
            }
            _ => return Err(wrong("--harness=, --mode=, --failed, --ok, --limit= or --since=")),
        }
    }
    let more = records.len().saturating_sub(limit);
    records.truncate(limit);
    let row = |(record, number): (&Record, usize)| {
        let cells = [
            Some(format!(
                "{number}. {}",
                record.started_at.to_zoned_datetime(TimeZone::system()).strftime("%Y-%m-%d %H:%M")
            )),
            Some(format!(
                "{} {} {}",
                record.run.map(|id| id.to_string()).unwrap_or_default(),
                record.harness,
                record.mode
            )),
            Some(record.verdict().to_owned()),
            Some(record.spend().cost_text()),
            record.duration_ms.map(|ms| text::duration(ms as u64)),
            Some(text::one_line(record.title.as_ref().unwrap_or(&record.input.task), TASK_CHARS))
                .filter(|task| !task.is_empty()),
        ];
        text::one_line(&cells.into_iter().flatten().collect::<Vec<_>>().join(" · "), 300)
    };
    let labels: Vec<_> = records.iter().zip(1..).map(row).collect();
    let ids = |record: &Record| {
        record.run_id.iter().chain(&record.fanout_id).map(|id| format!(" · {id}")).collect::<String>()
    };
    let lines = labels
        .iter()
        .zip(&records)
        .map(|(label, record)| format!("{label}{}\n   {}", ids(record), record.transcript.display()));
    let page = lines.chain((more > 0).then(|| format!("\n{more} more; see --limit=."))).collect::<Vec<_>>().join("\n");
    let entries: Vec<_> = labels.iter().zip(&records).map(|(label, record)| {
        json!({"label": label, "file": record.transcript.to_string_lossy(), "id": record.run, "runId": record.run_id, "fanoutId": record.fanout_id, "sessionId": record.session_id})
    }).collect();
    let choice = |((line, record), number): ((String, &Record), usize)| {
        let (run, title) = (
            record.run.map(|id| format!("{id} ")).unwrap_or_default(),
            record.title.as_ref().unwrap_or(&record.input.task),
        );
        Choice {
            label: text::one_line(&format!("{number}. {run}{} · {} · {title}", record.harness, record.verdict()), 200),
            detail: format!(
                "{}\n{}",
                line.split_once(' ').unwrap_or_default().1,
                text::one_line(&record.input.task, 200)
            ),
            file: Some(record.transcript.to_string_lossy().into()),
        }
    };
    let choices: Vec<_> = labels.into_iter().zip(&records).zip(1..).map(choice).collect();
    *shown.0.lock() = records;
    Ok(match choices.is_empty() {
        true => Reply::page("No runs match."),
        false => Reply::page(&page).of_kind(ReplyKind::Choices {
            title: "History · /delegate rerun <n> repeats one".into(),
            choices,
            remarks: String::new(),
        }),
    }
    .with("transcripts", entries))
}
