//! Reads the kind of a failure, and the end of a limit, from a vendor's own words.

use std::time::Duration;

use jiff::civil::{Date, Time, Weekday};

use super::Effects;
use crate::run::{Ending, Event, FailureKind, Reason, Reset, Trouble};

/// A rate limit that lasts longer is a usage limit, whatever the vendor calls it.
pub const LONGEST_RATE_LIMIT: Duration = Duration::from_secs(5 * 60);

/// The first row that matches counts: by one of its phrases, or by one of its HTTP statuses.
const SIGNS: [(FailureKind, &[&str], &[&str]); 8] = [
    (
        FailureKind::ContextFull,
        &[
            "prompt is too long",
            "context window",
            "context length",
            "context_length",
            "contextoverflow",
            "contextwindow",
        ],
        &[],
    ),
    (FailureKind::RateLimit, &["not your usage limit", "per minute", "per_minute", "perminute"], &[]),
    (
        FailureKind::UsageLimit,
        &[
            "usage limit",
            "usage_limit",
            "usagelimit",
            "spendlimit",
            "spend limit",
            "spend cap",
            "spending limit",
            "ve hit your",
            "limit will reset",
            "usage exceeded",
            "quota exceeded",
            "insufficient_quota",
            "your current quota",
            "daily quota",
            "exhausted your",
            "out of budget",
            "out of credits",
            "out of extra usage",
            "credit balance",
            "insufficient balance",
            "insufficient credits",
            "billing_error",
        ],
        &["402"],
    ),
    (
        FailureKind::SignIn,
        &[
            "not logged in",
            "/login",
            "unauthorized",
            "unauthenticated",
            "authentication",
            "providerautherror",
            "invalid api key",
            "api key not valid",
            "api key is missing",
            "no api key",
            "missing environment variable",
            "sign in again",
            "no models available",
        ],
        &["401"],
    ),
    (
        FailureKind::RateLimit,
        &["rate limit", "rate_limit", "ratelimit", "too many requests", "s retry delay"],
        &["429"],
    ),
    (FailureKind::Overloaded, &["overloaded", "at capacity", "high demand"], &["503", "529"]),
    (
        FailureKind::Connection,
        &[
            "connect",
            "econn",
            "enotfound",
            "etimedout",
            "socket",
            "terminated",
            "network error",
            "fetch failed",
            "stream ended",
        ],
        &[],
    ),
    (FailureKind::ServerError, &["server error", "server_error", "bad gateway"], &["500", "502", "504"]),
];

/// What a program says of a flag that it does not have.
const UNKNOWN_FLAG: [&str; 4] =
    ["unknown option", "unexpected argument", "unknown argument", "unrecognized subcommand"];

pub fn in_words(words: &str) -> Option<Trouble> {
    let lower = words.to_ascii_lowercase();
    // No part of an address, a version or an id must be taken for a status.
    let plain: Vec<_> =
        lower.split_whitespace().filter(|word| !word.starts_with("http") || !word.contains("://")).collect();
    let lower = plain.join(" ");
    let tokens = lower.split(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c));
    let tokens: Vec<_> = tokens.map(|token| token.trim_end_matches('.')).collect();
    let (kind, ..) = SIGNS.into_iter().find(|(_, phrases, statuses)| {
        phrases.iter().any(|phrase| lower.contains(phrase)) || statuses.iter().any(|status| tokens.contains(status))
    })?;
    if !matches!(kind, FailureKind::UsageLimit | FailureKind::RateLimit) {
        return Some(kind.into());
    }
    // A message may list a limit for the minute beside the one for the day.
    let kind = if lower.contains("perday") || lower.contains("per day") { FailureKind::UsageLimit } else { kind };
    Some(match wait_in(&lower) {
        // Google calls its limit for one minute a quota.
        Some(wait)
            if kind == FailureKind::RateLimit || !lower.contains("limit reached") && !lower.contains("hit your") =>
        {
            limit_for(wait)
        }
        wait => Trouble { kind, reset: wait.map(Reset::In).or_else(|| time_in(words)) },
    })
}

/// For the last words of a program that exited without a result. They may be about anything, so few kinds count.
pub fn at_exit(stderr: &str) -> Option<Trouble> {
    let is_outdated = UNKNOWN_FLAG.iter().any(|phrase| stderr.to_ascii_lowercase().contains(phrase));
    let told = in_words(stderr).filter(|trouble| matches!(trouble.kind, FailureKind::SignIn | FailureKind::UsageLimit));
    is_outdated.then(|| FailureKind::OutdatedCli.into()).or(told)
}

/// A 429 with the time after which to try again.
pub fn limit_for(wait: Duration) -> Trouble {
    let kind = if wait > LONGEST_RATE_LIMIT { FailureKind::UsageLimit } else { FailureKind::RateLimit };
    Trouble { kind, reset: Some(Reset::In(wait)) }
}

pub fn epoch(seconds: &serde_json::Value) -> Option<jiff::Timestamp> {
    jiff::Timestamp::from_second(seconds.as_i64()?).ok()
}

/// `attempt` is such as `2/10`.
pub fn retrying(attempt: &str, words: &str) -> [Event; 2] {
    [Event::RequestFailed(in_words(words)), Event::Retry(format!("{attempt}: {words}"))]
}

impl Effects {
    /// For a failed request of which only a CLI's log tells. The CLI would wait out even a usage limit, in silence.
    pub(super) fn retry_in_log(&mut self, words: &str, wait: Option<Duration>) {
        let is_limit = |trouble: &Trouble| matches!(trouble.kind, FailureKind::UsageLimit | FailureKind::RateLimit);
        let told = in_words(words);
        let long_wait = wait.filter(|wait| *wait > LONGEST_RATE_LIMIT && told.as_ref().is_some_and(is_limit));
        let trouble = long_wait.map(limit_for).or(told);
        match trouble.as_ref().map(|trouble| trouble.kind) {
            Some(FailureKind::UsageLimit) => {
                self.events.push(Event::RequestFailed(trouble));
                self.abandon(Ending::error(words));
            }
            Some(FailureKind::SignIn | FailureKind::ContextFull) | None => {}
            kind => {
                self.events.extend(retrying("after", words));
                self.backs_off = kind == Some(FailureKind::RateLimit) && wait.is_none();
            }
        }
    }

    /// Ends the run. If that is with an error, `words` are the vendor's on it.
    pub(super) fn end_with(&mut self, ending: Ending, words: &str) {
        self.events
            .extend(matches!(ending, Ending::Failed(Reason::Error, _)).then(|| Event::RequestFailed(in_words(words))));
        self.end(ending);
    }
}

/// Reads `try again in ~12 min`, `reset in 2 hours 5 minutes`, `retry-after-ms=900` and their like.
fn wait_in(lower: &str) -> Option<Duration> {
    const LEADS: [&str; 7] =
        ["again in", "retry in", "retry after", "reset in", "resets in", "reset after", "server requested"];
    if let Some((_, rest)) = lower.split_once("retry-after-ms=") {
        return rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok().map(Duration::from_millis);
    }
    let rest = LEADS.iter().find_map(|lead| Some(lower.split_once(lead)?.1))?.trim_start_matches([' ', '~']);
    let words: Vec<_> = rest.split_whitespace().take(8).collect();
    let span = (1..=words.len()).rev().find_map(|count| {
        words[..count].join(" ").trim_end_matches(|c: char| !c.is_ascii_alphabetic()).parse::<jiff::Span>().ok()
    });
    let unescaped = || rest.split(['"', '\\']).next()?.trim_end_matches('.').parse().ok();
    span.or_else(unescaped)?.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
}

/// Reads `resets Mon 3:45pm (Europe/Berlin)` and `try again at May 20th, 2026 4:03 PM`.
fn time_in(words: &str) -> Option<Reset> {
    const DAYS: [&str; 7] = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];
    let lower = words.to_ascii_lowercase();
    let start = ["resets ", "again at ", "reset at "].iter().find_map(|lead| Some(lower.find(lead)? + lead.len()))?;
    let zone = words[start..].split_once('(').and_then(|(_, rest)| Some(rest.split_once(')')?.0.to_owned()));
    let rest = lower[start..].replace(" am", "am").replace(" pm", "pm").replace([',', '.'], " ");
    let parts: Vec<_> = rest.split_whitespace().filter(|part| *part != "at").take(4).collect();
    let clock = |part: &&str| Time::strptime("%I:%M%P", part).or_else(|_| Time::strptime("%I%P", part)).ok();
    let (day, time) = parts.iter().enumerate().find_map(|(place, part)| Some((&parts[..place], clock(part)?)))?;
    let (date, weekday) = match day {
        [] => (None, None),
        [name] => {
            let offset = DAYS.iter().position(|day| name.starts_with(day))?;
            (None, Weekday::from_monday_zero_offset(offset as i8).ok())
        }
        [month, day, year] => {
            let written = format!("{month} {} {year}", day.trim_end_matches(char::is_alphabetic));
            (Some(Date::strptime("%b %d %Y", written).ok()?), None)
        }
        _ => return None,
    };
    Some(Reset::OnTheClock { date, weekday, time, zone })
}

#[cfg(test)]
mod tests {
    use FailureKind::*;

    use super::*;

    #[test]
    fn each_vendors_words_give_the_kind_and_the_reset() {
        let now = "2026-05-12T10:00:00+00:00[UTC]".parse().unwrap();
        #[rustfmt::skip]
        let samples = [
            ("You've hit your session limit · resets 3:45pm", UsageLimit, "05-12T15:45:59"),
            ("You've hit your weekly limit · resets Mon 12:00am (UTC)", UsageLimit, "05-18T00:00:59"),
            ("You've hit your limit · resets 7am", UsageLimit, "05-13T07:00:59"),
            ("You’ve hit your usage limit. Upgrade (https://a.example) or try again at May 20th, 2026 4:03 PM.", UsageLimit, "05-20T16:03:59"),
            ("You hit your spend cap set in your workspace.", UsageLimit, ""),
            ("You’ve hit your usage limit. Try again later.", UsageLimit, ""),
            ("You have hit your ChatGPT usage limit (plus plan). Try again in ~3 min.", UsageLimit, "05-12T10:03:00"),
            ("Go usage limit reached. It will reset in 2 hours 5 minutes. To continue, pay.", UsageLimit, "05-12T12:05:00"),
            ("You have exhausted your daily quota on this model. Suggested retry after 7200s. (code 429)", UsageLimit, "05-12T12:00:00"),
            ("429 Too many requests retry-after-ms=3600000 (type=rate_limit_error)", UsageLimit, "05-12T11:00:00"),
            ("Server requested 900s retry delay (max: 60s)", UsageLimit, "05-12T10:15:00"),
            (r#"429 {"message":"You exceeded your current quota.\nPlease retry in 20s.","code":429}"#, RateLimit, "05-12T10:00:20"),
            ("429 Quota exceeded for generate_content_requests_per_minute_per_project", RateLimit, ""),
            ("Server is temporarily limiting requests (not your usage limit)", RateLimit, ""),
            ("unexpected status 529 <unknown status code>: url: http://127.0.0.1:401/v1", Overloaded, ""),
            ("API Error: 529 Overloaded. Check your gateway.", Overloaded, ""),
            ("502 Bad Gateway", ServerError, ""),
            ("terminated (code 500)", Connection, ""),
            ("Not logged in · Please run /login", SignIn, ""),
            ("400 prompt is too long: 429 tokens", ContextFull, ""),
        ];
        for (words, kind, reset) in samples {
            let failure = in_words(words).unwrap().seen_at(&now);
            let read = failure.resets_at.map(|time| time.strftime("%m-%dT%T").to_string()).unwrap_or_default();
            assert_eq!((failure.kind, read.as_str()), (kind, reset), "{words}");
        }
        assert_eq!(in_words("400 The model gpt-4-0429 does not exist (request 5f-529-a)"), None);
    }
}
