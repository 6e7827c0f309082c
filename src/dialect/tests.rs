//! The dialects against recordings of the pinned CLIs (`npm run record`), and against variations of those.

use super::*;
use crate::run::{Ending, Spend, Tokens};

const CLAUDE: &str = include_str!("../../__test__/recordings/claude.jsonl");
const CODEX: &str = include_str!("../../__test__/recordings/codex.jsonl");
const CODEX_LOG: &str = include_str!("../../__test__/recordings/codex-log.jsonl");

const REQUEST: Tokens = Tokens { input: 100, output: 20, cache_read: 1000, cache_write: 10 };
const FOUR_REQUESTS: Tokens = Tokens { input: 400, output: 80, cache_read: 4000, cache_write: 40 };

fn events(mut dialect: impl Dialect, stdout: &str, log: &str) -> Vec<Event> {
    let mut out = Effects::default();
    for line in stdout.lines() {
        if !out.is_abandoned {
            dialect.line(line, &mut out).unwrap();
        }
    }
    log.lines().for_each(|line| dialect.log_line(line, &mut out));
    dialect.close(&mut out);
    out.events
}

/// What a person would see happen.
fn story(events: &[Event]) -> Vec<String> {
    let told = |event: &Event| match event {
        Event::Text(text) => Some(format!("say {text}")),
        Event::Thinking(text) => Some(format!("think {}", text.trim())),
        Event::ToolStarted { call, .. } => Some(call.to_string()),
        Event::ToolEnded { ok, .. } => Some(if *ok { "ok" } else { "failed" }.to_owned()),
        Event::Denied(call) => Some(format!("denied {call}")),
        Event::Ended(ending) => Some(format!("{ending:?}")),
        _ => None,
    };
    events.iter().filter_map(told).collect()
}

fn requests(events: &[Event]) -> Vec<Tokens> {
    events.iter().filter_map(|event| if let Event::Usage(usage) = event { Some(usage.tokens) } else { None }).collect()
}

fn total(events: &[Event]) -> Option<Spend> {
    events.iter().find_map(|event| if let Event::Total(spend) = event { Some(*spend) } else { None })
}

#[test]
fn claude_tells_each_thing_once() {
    let events = events(ClaudeStream::new(None), CLAUDE, "");
    let write = "Write: /sandbox/project/new.txt";
    let expected = format!(
        "think Where to look|say Reading the notes.|Bash: cat notes.txt|ok|Bash: cat missing.txt|failed|\
         {write}|denied {write}|failed|say It is the cache.|Completed"
    );
    assert_eq!(story(&events).join("|"), expected);
    assert_eq!(requests(&events), [REQUEST; 4]);
    assert_eq!(total(&events).map(|spend| (spend.tokens, spend.cost_text())), Some((FOUR_REQUESTS, "$0.004".into())));
    assert!(events.contains(&Event::ContextWindow(1_000_000)));
}

#[test]
fn claude_without_deltas_tells_the_same_story() {
    let whole: Vec<_> = CLAUDE.lines().filter(|line| !line.starts_with(r#"{"type":"stream_event""#)).collect();
    let story_of = |stdout: &str| story(&events(ClaudeStream::new(None), stdout, ""));
    assert_eq!(story_of(&whole.join("\n")), story_of(CLAUDE));
}

#[test]
fn claudes_session_total_is_never_taken_for_a_resumed_runs() {
    let older = CLAUDE.replace("model_usage_since_last_result", "absent");
    assert!(total(&events(ClaudeStream::new(None), &older, "")).is_some());
    assert_eq!(total(&events(ClaudeStream::new(Some("earlier")), &older, "")), None);
}

#[test]
fn a_price_that_claude_guessed_is_an_estimate() {
    let guessed = CLAUDE.replace(r#""costBasis":"list""#, r#""costBasis":"unknown""#);
    assert_eq!(total(&events(ClaudeStream::new(None), &guessed, "")).unwrap().cost_text(), "~$0.004");
}

#[test]
fn codex_counts_cached_tokens_once_and_each_request_once() {
    let events = events(CodexExec::new(None), CODEX, CODEX_LOG);
    let expected = "think Where to look|say Reading the notes.|Shell: cat notes.txt|ok|Shell: cat missing.txt|failed|\
                    say It is the cache.|Completed";
    assert_eq!(story(&events).join("|"), expected);
    assert_eq!(requests(&events), [REQUEST; 4]);
    assert!(events.contains(&Event::ContextWindow(258_400)));
}

#[test]
fn without_codexs_log_its_total_serves_only_for_a_new_session() {
    let fresh = events(CodexExec::new(None), CODEX, "");
    assert_eq!(requests(&fresh), [FOUR_REQUESTS]);
    let Event::SessionStarted { id, .. } = &fresh[0] else { panic!("{:?}", fresh[0]) };
    assert_eq!(requests(&events(CodexExec::new(Some(id.clone())), CODEX, "")), []);
}

#[test]
fn a_resume_that_codex_turned_into_a_new_session_fails() {
    let events = events(CodexExec::new(Some("another".into())), CODEX, "");
    assert!(matches!(&events[0], Event::Ended(Ending::Failed(_, cause)) if cause.contains("did not resume another")));
    assert!(!events.contains(&Event::Ended(Ending::Completed)));
}
