//! Past runs: a record for each attempt beside its transcript, in pi-harness-delegate's format, whose own
//! files are read too.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::transcript::FORMAT_MARK;
use super::{Home, files, home};
use crate::run::{Outcome, Permission, Reason, RunId, RunKey, RunSpec, Spend, limits, slips, text};

const VERSION: u32 = 1;
const WRITER: &str = "pi-deputy";
/// Stands for the harness in a subagent's record.
pub const SUBAGENT: &str = "subagent";
const HEADER_BYTES: usize = 4_000;
/// The extension of a marker file beside a transcript whose result has not reached its conversation yet.
const AWAITED: &str = "awaited";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Record {
    version: u32,
    writer: Option<String>,
    /// Absent for a transcript that has no record.
    pub run_id: Option<String>,
    /// Its id in its own pi session, such as `a1`.
    pub run: Option<RunId>,
    pub title: Option<String>,
    pub fanout_id: Option<String>,
    fanout_place: Option<usize>,
    origin: Option<String>,
    pub harness: String,
    pub mode: String,
    pub permission: Option<Permission>,
    pub model: Option<String>,
    pub session_id: Option<String>,
    pub started_at: Timestamp,
    pub duration_ms: Option<f64>,
    pub is_error: bool,
    /// It has not ended, or ended without its answer.
    pub partial: bool,
    /// Its check failed, or its reviewer did not approve.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    fell_short: bool,
    verdict: Option<String>,
    total_cost_usd: Option<f64>,
    spend: Option<Spend>,
    pub cwd: PathBuf,
    pub input: Input,
    #[serde(skip_deserializing)]
    pub transcript: PathBuf,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Input {
    pub task: String,
    pub task_truncated: bool,
    pub scope: Option<String>,
    pub scope_truncated: bool,
    pub pr: Option<String>,
    pub add_dirs: Option<Vec<String>>,
    pub model: Option<String>,
    pub thinking: Option<String>,
    pub budget_usd: Option<f64>,
    pub timeout_sec: Option<f64>,
    pub had_verify: bool,
    pub worktree: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rounds: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reviewer: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
}

impl Record {
    pub fn is_ok(&self) -> bool {
        !(self.is_error || self.partial || self.fell_short)
    }

    pub fn is_ours(&self) -> bool {
        self.writer.as_deref() == Some(WRITER)
    }

    pub fn was_typed(&self) -> bool {
        self.origin.as_deref() == Some("command")
    }

    pub fn spend(&self) -> Spend {
        self.spend.unwrap_or(Spend { usd: self.total_cost_usd, ..Spend::default() })
    }

    pub fn verdict(&self) -> &str {
        match (&self.verdict, self.partial, self.is_error) {
            (Some(verdict), ..) => verdict,
            (None, true, _) => "unfinished",
            (None, _, true) => "failed",
            (None, ..) => "done",
        }
    }

    pub fn place(&self) -> (Option<usize>, Timestamp) {
        (self.fanout_place, self.started_at)
    }
}

fn record_path(key: &RunKey, transcript: &Path) -> PathBuf {
    transcript.with_extension(if key.attempt == 1 { "json".into() } else { format!("{}.json", key.attempt) })
}

pub fn run_id(key: &RunKey, transcript: &Path) -> String {
    format!("run_{}", &home::digest(record_path(key, transcript).as_os_str().as_encoded_bytes())[..16])
}

/// Called without an outcome as an attempt is submitted, and with one as it ends.
pub fn record(key: &RunKey, spec: &RunSpec, transcript: &Path, outcome: Option<&Outcome>) -> std::io::Result<()> {
    if spec.is_subagent() && spec.assignment.is_some() {
        return Ok(());
    }
    let (harness, mode) = (spec.harness().unwrap_or(SUBAGENT), spec.agent().unwrap_or_default());
    let path = record_path(key, transcript);
    let (asked, snapshot) = (&spec.asked, outcome.map(|outcome| &outcome.snapshot));
    let (task, scope) = (
        text::head(&spec.task, limits::RECORDED_TASK_CHARS),
        asked.scope.as_deref().map(|s| text::head(s, limits::RECORDED_SCOPE_CHARS)),
    );
    let record = Record {
        version: VERSION,
        writer: Some(WRITER.into()),
        run_id: Some(run_id(key, transcript)),
        run: Some(key.id),
        title: spec.title.clone(),
        fanout_id: spec.fanout_id().map(String::from),
        fanout_place: spec.fanout.as_ref().map(|fanout| fanout.place),
        origin: Some(if asked.by_person { "command" } else { "tool" }.into()),
        harness: harness.into(),
        mode: mode.into(),
        permission: spec.permission(),
        model: snapshot.and_then(|snapshot| snapshot.model.clone()).or_else(|| spec.model.clone()),
        session_id: snapshot.and_then(|snapshot| snapshot.session_id.clone()).or_else(|| spec.resume.clone()),
        started_at: files::read_json::<Record>(&path).map_or_else(Timestamp::now, |earlier| earlier.started_at),
        duration_ms: snapshot.map(|snapshot| snapshot.elapsed_ms as f64),
        is_error: outcome.is_some_and(|outcome| outcome.reason != Reason::Completed),
        partial: outcome.is_none(),
        fell_short: outcome.is_some_and(|outcome| outcome.reason == Reason::Completed && !outcome.is_ok()),
        verdict: outcome.map(Outcome::verdict),
        total_cost_usd: snapshot.and_then(|snapshot| snapshot.spend.usd),
        spend: snapshot.map(|snapshot| snapshot.spend),
        cwd: spec.origin().to_owned(),
        input: Input {
            task: task.into(),
            task_truncated: task.len() < spec.task.len(),
            scope: scope.map(String::from),
            scope_truncated: scope != asked.scope.as_deref(),
            pr: asked.pr.clone(),
            add_dirs: Some(asked.add_dirs.clone()),
            model: asked.model.clone(),
            thinking: spec.thinking.clone(),
            budget_usd: asked.budget_usd,
            timeout_sec: asked.timeout_sec,
            had_verify: spec.verify.is_some(),
            worktree: spec.own_copy().is_some(),
            rounds: spec.rounds.as_ref().map(|rounds| rounds.most),
            host: spec.host.clone(),
            reviewer: spec.reviewer().map(String::from),
        },
        transcript: transcript.to_owned(),
    };
    files::write_atomically(&path, &serde_json::to_vec(&record)?)?;
    if outcome.is_none() && !spec.is_subagent() {
        files::open_appending(&transcript.with_extension(AWAITED)).map(drop)
    } else {
        Ok(())
    }
}

/// Marks a transcript's result as delivered, so that the transcript may be pruned.
pub fn release(transcript: &Path) {
    let _ = std::fs::remove_file(transcript.with_extension(AWAITED));
}

pub(super) fn is_awaited(transcript: &Path) -> bool {
    transcript.with_extension(AWAITED).exists()
}

fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|extension| extension == wanted)
}

/// `x.md` for `x.json` and `x.2.json`.
fn transcript_of(record: &Path) -> PathBuf {
    let stem = record.with_extension("");
    let is_later_attempt = stem.extension().and_then(|n| n.to_str()).is_some_and(|n| n.parse::<u32>().is_ok());
    if is_later_attempt { stem.with_extension("md") } else { record.with_extension("md") }
}

/// The records of all runs, newest first.
pub fn all(home: &Home) -> Vec<Record> {
    let folders = files::list(&home.outputs()).into_iter();
    let paths: Vec<_> = folders.chain([home.legacy_outputs()]).flat_map(|folder| files::list(&folder)).collect();
    let read = |path: &PathBuf| {
        let record = files::read_json::<Record>(path).filter(|record| record.version == VERSION)?;
        record.run_id.is_some().then(|| Record { transcript: transcript_of(path), ..record })
    };
    let mut records: Vec<_> = paths.iter().filter(|path| has_extension(path, "json")).filter_map(read).collect();
    let recorded: HashSet<_> = records.iter().map(|record| record.transcript.clone()).collect();
    let bare = paths.iter().filter(|path| has_extension(path, "md") && !recorded.contains(*path));
    records.extend(bare.filter_map(|path| from_header(path)));
    records.sort_by_key(|record| std::cmp::Reverse(record.started_at));
    records
}

fn from_header(transcript: &Path) -> Option<Record> {
    let text = files::read_text(transcript, HEADER_BYTES).ok()?;
    let header = text.split("\n## ").next()?.replace(['*', '`'], "");
    let (title, mode) = header.lines().find_map(|line| line.strip_prefix("# Delegated "))?.split_once(" run — ")?;
    let after = |name: &str| header.split_once(&format!(" {name}: ")).and_then(|(_, rest)| rest.lines().next());
    let word = |name: &str| after(name)?.split_whitespace().next().filter(|word| !matches!(*word, "n/a" | "—"));
    let name = transcript.file_stem()?.to_string_lossy();
    let named_time =
        name.get(..19).and_then(|time| Timestamp::strptime("%Y-%m-%dT%H-%M-%S%z", format!("{time}+0000")).ok());
    Some(Record {
        writer: text.starts_with(FORMAT_MARK).then(|| WRITER.into()),
        harness: word("harness").or(title.split(' ').next())?.to_lowercase(),
        mode: mode.trim().to_owned(),
        permission: word("permission").and_then(|tier| slips::own_tier(tier).ok()),
        session_id: word("session").map(String::from),
        started_at: named_time.or_else(|| transcript.metadata().ok()?.modified().ok()?.try_into().ok())?,
        is_error: word("isError") == Some("true"),
        partial: name.ends_with("-partial"),
        total_cost_usd: word("cost").and_then(|cost| cost.trim_start_matches('$').parse().ok()),
        cwd: after("cwd").unwrap_or_default().trim().into(),
        transcript: transcript.to_owned(),
        ..Record::default()
    })
}

/// Each transcript's file, records and marker. Not all of them are ours.
pub(super) fn files_by_transcript(home: &Home) -> BTreeMap<PathBuf, Vec<PathBuf>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for path in files::list(&home.outputs()).iter().flat_map(|folder| files::list(folder)) {
        if ["md", "json", AWAITED].iter().any(|ending| has_extension(&path, ending)) {
            groups.entry(transcript_of(&path)).or_default().push(path);
        }
    }
    groups
}

/// Removes our oldest transcripts in `folder`, with their records, but none whose result is still awaited.
pub fn prune(folder: &Path, keep: usize) {
    let paths = files::list(folder);
    let mut ours: Vec<_> = paths.iter().filter(|path| has_extension(path, "md")).collect();
    if ours.len() <= keep {
        return;
    }
    ours.retain(|path| is_our_transcript(path));
    ours.sort_by_cached_key(|path| std::cmp::Reverse(path.metadata().and_then(|metadata| metadata.modified()).ok()));
    let old: HashSet<_> = ours.into_iter().skip(keep).filter(|path| !is_awaited(path)).collect();
    let is_old_record = |path: &Path| has_extension(path, "json") && old.contains(&transcript_of(path));
    for path in paths.iter().filter(|path| old.contains(path) || is_old_record(path)) {
        let _ = std::fs::remove_file(path);
    }
}

/// Whether we may prune it. A copy that the user made has our format mark too, but no record that names it.
pub(super) fn is_our_transcript(path: &Path) -> bool {
    let record = files::read_json::<serde_json::Value>(&path.with_extension("json")).unwrap_or_default();
    let recorded = record["transcript"].as_str().and_then(|recorded| Path::new(recorded).file_name());
    record["writer"] == WRITER && record["version"] == VERSION && recorded == path.file_name()
}
