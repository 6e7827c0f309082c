//! The dialects against recordings of the pinned CLIs (`npm run record`), and against variations of those.
//!
//! Amp needs its vendor's service, so its recording is of our fake, and shows only what Amp's documentation describes.

use super::acp::{Acp, AcpConfig, Counting, Quirks};
use super::*;
use crate::run::{Action, Ending, Spend, Tokens};

const CLAUDE: &str = include_str!("../../__test__/recordings/claude.jsonl");
const CODEX: &str = include_str!("../../__test__/recordings/codex.jsonl");
const CODEX_LOG: &str = include_str!("../../__test__/recordings/codex-log.jsonl");
const CODEX_SERVER: &str = include_str!("../../__test__/recordings/codex-server.jsonl");
const OPENCODE: &str = include_str!("../../__test__/recordings/opencode.jsonl");
const OPENCODE_ACP: &str = include_str!("../../__test__/recordings/opencode-acp.jsonl");
const GEMINI_ACP: &str = include_str!("../../__test__/recordings/gemini-acp.jsonl");
const OMP: &str = include_str!("../../__test__/recordings/omp.jsonl");
const PI: &str = include_str!("../../__test__/recordings/pi.jsonl");
const AMP_FAKE: &str = include_str!("../../__test__/recordings/amp-fake.jsonl");

const REQUEST: Tokens = Tokens { input: 100, output: 20, cache_read: 1000, cache_write: 10 };
const FOUR_REQUESTS: Tokens = Tokens { input: 400, output: 80, cache_read: 4000, cache_write: 40 };

fn events(mut dialect: impl Dialect, stdout: &str, log: &str) -> Vec<Event> {
    let mut out = Effects::default();
    dialect.open("Look", &mut out);
    for line in stdout.lines() {
        let known = out.events.len();
        if !out.is_abandoned {
            dialect.line(line, &mut out).unwrap();
        }
        // As when it was recorded: commands are allowed, and the write is not.
        if let Some(Event::PermissionRequested(request)) = out.events[known..].last().cloned() {
            let verdict = if request.action == Action::Shell { Ok(()) } else { Err("No.".into()) };
            dialect.answer(&request.id, verdict, &mut out);
        }
    }
    log.lines().for_each(|line| dialect.log_line(line, &mut out));
    dialect.close(&mut out);
    out.events
}

/// What a person would see happen.
fn story(events: &[Event]) -> Vec<String> {
    let told = |event: &Event| match event {
        Event::Text(text) if !text.is_empty() => Some(format!("say {text}")),
        Event::Thinking(text) => Some(format!("think {}", text.trim())),
        Event::ToolStarted { call, .. } => Some(call.to_string()),
        Event::ToolEnded { ok, .. } => Some(if *ok { "ok" } else { "failed" }.to_owned()),
        Event::PermissionRequested(request) => Some(format!("asks {:?}", request.action)),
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

/// The chat format of the scripted model has no count of cache writes.
const CHAT_REQUEST: Tokens = Tokens { cache_write: 0, ..REQUEST };
const NEW_FILE: &str = "/sandbox/project/.git/new.txt";

fn costs(events: &[Event]) -> Vec<Option<f64>> {
    events.iter().filter_map(|event| if let Event::Usage(usage) = event { Some(usage.usd) } else { None }).collect()
}

#[test]
fn codexs_app_server_tells_the_same_story_as_exec() {
    let served = events(CodexServer::new("workspace-write", None, None), CODEX_SERVER, "");
    assert_eq!(story(&served), story(&events(CodexExec::new(None), CODEX, "")));
    assert_eq!(requests(&served), [REQUEST; 4]);
    assert!(served.contains(&Event::ContextWindow(258_400)));
}

#[test]
fn codex_gets_no_task_in_a_sandbox_that_cannot_write_or_is_wider_than_asked() {
    for (in_effect, fault) in [("readOnly", "stayed read-only"), ("dangerFullAccess", "without a sandbox")] {
        let lines: Vec<_> =
            CODEX_SERVER.lines().take(4).map(|line| line.replace("workspaceWrite", in_effect)).collect();
        let said = events(CodexServer::new("workspace-write", None, None), &lines.join("\n"), "");
        assert!(matches!(&said[..], [Event::Ended(ending)] if format!("{ending:?}").contains(fault)), "{said:?}");
    }
}

#[test]
fn codex_fails_at_an_error_that_it_does_not_retry_and_a_late_or_mcp_refusal_is_a_denial() {
    let (mut server, mut out) = (CodexServer::new("workspace-write", None, None), Effects::default());
    let blocked = "x".repeat(3000) + "Read-only file system Operation not permitted";
    let item = |item: serde_json::Value| ("item/completed", serde_json::json!({"threadId": "", "item": item}));
    let notifications = [
        item(serde_json::json!({"type": "commandExecution", "status": "failed", "aggregatedOutput": blocked})),
        item(serde_json::json!({"type": "mcpToolCall", "status": "failed", "error": {"message": "requires approval"}})),
        ("error", serde_json::json!({"threadId": "", "willRetry": false, "error": {"message": "No such model"}})),
    ];
    for (method, params) in notifications {
        server.line(&serde_json::json!({"method": method, "params": params}).to_string(), &mut out).unwrap();
    }
    assert_eq!(out.events.iter().filter(|event| matches!(event, Event::Denied(_))).count(), 2);
    assert_eq!(out.events.last(), Some(&Event::Ended(Ending::error("No such model"))));
}

#[test]
fn opencode_reports_a_rules_denial_and_each_requests_cost() {
    let events = events(OpenCodeRun::new(None, None, None), OPENCODE, "");
    let expected = format!(
        "think Where to look|say Reading the notes.|bash: cat notes.txt|ok|bash: cat missing.txt|failed|\
         write: {NEW_FILE}|denied write: {NEW_FILE}|failed|say It is the cache.|Completed"
    );
    assert_eq!(story(&events).join("|"), expected);
    assert_eq!((requests(&events), costs(&events)), (vec![CHAT_REQUEST; 4], vec![Some(0.004); 4]));
}

#[test]
fn opencode_over_acp_asks_before_a_write_and_gives_the_sessions_cost() {
    let agent = OPENCODE_ACP.split('"').find(|word| word.starts_with("deputy-")).unwrap();
    let events = events(
        Acp::new(AcpConfig {
            quirks: Quirks { counting: Counting::LastRequestOnly, ..Quirks::NONE },
            ..acp_config(agent)
        }),
        OPENCODE_ACP,
        "",
    );
    let expected = format!(
        "think Where to look|say Reading the notes.|execute: cat notes.txt|ok|execute: cat missing.txt|failed|\
         edit: {NEW_FILE}|asks Write|failed|say It is the cache.|Completed"
    );
    assert_eq!(story(&events).join("|"), expected);
    assert_eq!(total(&events).unwrap().usd, Some(0.016));
}

#[test]
fn gemini_over_acp_counts_cached_tokens_once() {
    let is_denial = |output: &str| output.starts_with("Path not in workspace");
    let events = events(
        Acp::new(AcpConfig { quirks: Quirks { is_denial, ..Quirks::NONE }, ..acp_config("default") }),
        GEMINI_ACP,
        "",
    );
    // Gemini calls a command completed whatever its exit code, and refuses this write without asking.
    let expected = "think ****\nWhere to look|say Reading the notes.|execute: cat notes.txt|ok|\
                    execute: cat missing.txt|ok|edit|denied edit|failed|say It is the cache.|Completed";
    let story = story(&events).join("|");
    let (before, reason) = story.split_once(": Path not in workspace").unwrap();
    assert_eq!(format!("{before}{}", &reason[reason.find('|').unwrap()..]), expected);
    assert_eq!((requests(&events), costs(&events)), (vec![Tokens { cache_write: 0, ..FOUR_REQUESTS }], vec![None]));
}

#[test]
fn omp_asks_before_each_call() {
    let events = events(PiRpc::omp(None), OMP, "");
    let expected = format!(
        "think Where to look|say Reading the notes.|asks Shell|bash: cat notes.txt|ok|\
         asks Shell|bash: cat missing.txt|failed|asks Write|write: {NEW_FILE}|failed|say It is the cache.|Completed"
    );
    assert_eq!(story(&events).join("|"), expected);
    assert_eq!((requests(&events), costs(&events)), (vec![CHAT_REQUEST; 4], vec![Some(0.004); 4]));
}

#[test]
fn pi_reports_a_missing_tool_as_a_denial() {
    let events = events(PiRpc::pi("11111111-1111-4111-8111-111111111111", "scripted/small", Some("low")), PI, "");
    let write = "write: /sandbox/project/new.txt";
    let expected = format!(
        "think Where to look|say Reading the notes.|bash: cat notes.txt|ok|bash: cat missing.txt|failed|\
         {write}|failed|denied {write}|say It is the cache.|Completed"
    );
    assert_eq!(story(&events).join("|"), expected);
    assert_eq!((requests(&events), costs(&events)), (vec![CHAT_REQUEST; 4], vec![Some(0.004); 4]));
}

#[test]
fn the_fake_amp_names_its_denials_at_the_end_and_no_cost() {
    let events = events(AmpStream::new(None, None), AMP_FAKE, "");
    let expected = format!(
        "say Reading the notes.|Bash: cat notes.txt|ok|Bash: cat missing.txt|failed|\
         create_file: {NEW_FILE}|failed|say It is the cache.|denied create_file|Completed"
    );
    assert_eq!(story(&events).join("|"), expected);
    assert_eq!((requests(&events), costs(&events)), (vec![CHAT_REQUEST; 4], vec![None; 4]));
}

#[test]
fn a_cli_in_another_session_or_tier_is_stopped_before_it_acts() {
    let other = || Some("another".to_owned());
    for (events, cause) in [
        (events(OpenCodeRun::new(other(), None, None), OPENCODE, ""), "did not resume another"),
        (events(PiRpc::omp(other()), OMP, ""), "did not resume another"),
        (events(AmpStream::new(other(), None), AMP_FAKE, ""), "did not resume another"),
        (events(AmpStream::new(None, Some(vec!["Read"])), AMP_FAKE, ""), "tools outside the tier"),
        (events(Acp::new(acp_config("unknown")), GEMINI_ACP, ""), "has no mode \"unknown\""),
    ] {
        assert!(matches!(&events[..], [Event::Ended(Ending::Failed(_, said))] if said.contains(cause)), "{events:?}");
    }
}

fn acp_config(mode: &str) -> AcpConfig {
    AcpConfig {
        title: "agent".into(),
        cwd: "/sandbox/project".into(),
        resume: None,
        mode: Some(mode.into()),
        auth_method: None,
        model: None,
        thinking: None,
        add_dirs: Vec::new(),
        spent_usd: None,
        takes_steering: false,
        quirks: Quirks::NONE,
    }
}
