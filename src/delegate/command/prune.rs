//! `/delegate prune`: shows, and with `--yes` removes, what old runs have left on the disk.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use serde_json::json;

use crate::delegate::changes::bullets;
use crate::plan::Call;
use crate::render::Reply;
use crate::run::{Refusal, limits, text};
use crate::store::pruning::{Hold, Kind, Survey};

const CONFIRM: &str = "--yes";
const HOUR: u64 = 60 * 60;
const DAY: u64 = 24 * HOUR;

#[derive(Debug, PartialEq)]
pub struct PruneRequest {
    age: Duration,
    is_confirmed: bool,
}

impl PruneRequest {
    /// `None` if the words after `prune` read as a task, as in `prune the dead code`.
    pub fn read(words: &[&str]) -> Option<Result<Self, Refusal>> {
        let lowered = words.join(" ").to_lowercase();
        let words: Vec<_> = lowered.split_whitespace().collect();
        const FILLERS: [&str; 4] = ["older", "than", "--older-than", "--age"];
        const NEAR_MISSES: &str = "all everything old the my runs sessions history transcripts logs worktrees disk yes now \
            a an one two three four five six ten hour hours day days week weeks month months year years";
        let is_argument = |word: &&str| {
            word.starts_with(|c: char| c == '-' || c.is_ascii_digit())
                || FILLERS.into_iter().chain(NEAR_MISSES.split(' ')).any(|known| known == *word)
        };
        let age: String = words
            .iter()
            .filter(|word| **word != CONFIRM && !FILLERS.contains(word))
            .map(|word| word.split_once('=').filter(|(name, _)| FILLERS.contains(name)).map_or(*word, |(_, age)| age))
            .collect::<Vec<_>>()
            .join(" ");
        let is_usual = words.iter().all(|word| *word == CONFIRM);
        let request = if is_usual { Some(limits::PRUNED_AFTER) } else { read_age(&age) }
            .map(|age| Self { age, is_confirmed: words.contains(&CONFIRM) });
        let usage = "Give prune an age in hours, days or weeks, as in /delegate prune 30d. It only shows what would go, until you add --yes. If that is a task, put a mode before it.";
        (words.len() == 1 || words.contains(&CONFIRM) || words.iter().all(is_argument))
            .then(|| request.ok_or_else(|| Refusal::invalid(usage)))
    }
}

/// `m` is no unit here, because whoever means months would lose all but the last minutes.
fn read_age(words: &str) -> Option<Duration> {
    let in_days = || text::age(&format!("{words}d"), Duration::from_secs(HOUR));
    text::age(words, Duration::from_secs(HOUR)).or_else(in_days)
}

fn kind_name(kind: Kind) -> &'static str {
    match kind {
        Kind::Session => "sessions' journals and subagents",
        Kind::Transcript => "transcripts",
        Kind::WorkerSession => "records for continuing a run",
        Kind::Diff => "large diffs",
        Kind::ExpiredUndo => "applies too old to undo",
    }
}

fn hold_line((hold, count): (&Hold, &usize)) -> String {
    let why = match hold {
        Hold::UnappliedWork => {
            "with work that is not applied or discarded, which `/delegate worktrees` lists in its project"
        }
        Hold::Open => "in use",
        Hold::UndeliveredResult => "with a result that has not reached its conversation",
        Hold::OpenTask => "with a controller's task that is not archived, or whose project has moved",
        Hold::Unreadable => "whose journal this pi-deputy cannot read",
    };
    format!("Kept: {} {why}.", text::count(*count, "session"))
}

pub async fn prune(call: &Call, PruneRequest { age, is_confirmed }: PruneRequest) -> Result<Reply, Refusal> {
    let (home, open_here) = (call.engine.home.clone(), call.engine.sessions.folders());
    let cutoff = SystemTime::now().checked_sub(age).unwrap_or(SystemTime::UNIX_EPOCH);
    let pruning = tokio::task::spawn_blocking(move || {
        let survey = Survey::take(&home, cutoff, &open_here);
        if is_confirmed { survey.remove(cutoff) } else { Ok(()) }.map(|()| survey)
    });
    let survey = call.engine.before_quitting(pruning).await.unwrap_or_else(|error| Err(error.to_string()));
    let survey = survey
        .map_err(|cause| Refusal::unavailable(format!("Pruning stopped at {cause}. Run it again for the rest.")))?;

    let mut by_kind = BTreeMap::<_, (usize, u64)>::new();
    for item in &survey.items {
        let (count, bytes) = by_kind.entry(item.kind).or_default();
        (*count, *bytes) = (*count + 1, *bytes + item.bytes);
    }
    let bytes = by_kind.values().map(|(_, bytes)| bytes).sum();
    let (number, unit) = match age.as_secs() {
        seconds if seconds % DAY == 0 => (seconds / DAY, "day"),
        seconds => (seconds / HOUR, "hour"),
    };
    let (size, older) = (text::size(bytes), format!("older than {}", text::count(number as usize, unit)));
    let rows =
        by_kind.iter().map(|(kind, (count, bytes))| [kind_name(*kind).into(), count.to_string(), text::size(*bytes)]);
    let table = text::table([["what", "count", "size"].map(String::from)].into_iter().chain(rows).map(Vec::from));
    let news = match is_confirmed {
        _ if by_kind.is_empty() => format!("Nothing {older} can be removed."),
        true => format!("Removed {size} that was {older}.\n\n{table}"),
        false => format!(
            "Nothing is removed yet. This is {older}, and takes {size}:\n\n{table}\n\n\
             `/delegate prune {number}{} {CONFIRM}` removes it, for all your projects. Those runs can then not be read or continued.",
            &unit[..1]
        ),
    };
    let page = format!("{news}\n{}", bullets(survey.held.iter().map(hold_line)));
    let facts = json!({"isRemoved": is_confirmed, "items": survey.items.len(), "bytes": bytes});
    Ok(Reply::page(page.trim_end()).with("pruning", facts))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_clear_age_and_a_clear_yes_remove_anything() {
        let read = |text: &str| PruneRequest::read(&text.split_whitespace().collect::<Vec<_>>()).map(Result::ok);
        let days = |days, is_confirmed| Some(Some(PruneRequest { age: Duration::from_secs(days * DAY), is_confirmed }));
        assert_eq!([read(""), read("--yes"), read("--yes 0")], [days(30, false), days(30, true), days(0, true)]);
        for text in ["14", "14d", "2w", "336h", "14 Days", "older than 2 weeks", "--older-than=14d", "--age 14d"] {
            assert_eq!(read(text), days(14, false), "{text}");
        }
        for text in [
            "6m",
            "6 months",
            "-5d",
            "1.5d",
            "1 2",
            "7d 1d",
            "7d --yse",
            "--older-than= --yes",
            "All",
            "cache",
            "the cache --yes",
            "old runs",
        ] {
            assert_eq!(read(text), Some(None), "{text}");
        }
        assert_eq!([read("the dead code"), read("3 unused imports")], [None, None]);
    }
}
