//! Why a worker's model could not be reached, and what a run did about that.

use std::fmt;
use std::time::Duration;

use jiff::{Timestamp, ToSpan, ZonedDateTime, civil};
use serde::{Deserialize, Serialize};

use super::{Spend, text};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FailureKind {
    /// The account's quota or credit is used up.
    UsageLimit,
    /// Too many requests for the moment.
    RateLimit,
    Overloaded,
    ServerError,
    Connection,
    SignIn,
    ContextFull,
    OutdatedCli,
    NoAnswer,
}

impl fmt::Display for FailureKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::UsageLimit => "usage limit",
            Self::RateLimit => "rate limit",
            Self::Overloaded => "overloaded",
            Self::ServerError => "server error",
            Self::Connection => "connection lost",
            Self::SignIn => "not signed in",
            Self::ContextFull => "context full",
            Self::OutdatedCli => "outdated CLI",
            Self::NoAnswer => "no answer",
        })
    }
}

/// When a limit ends, as a vendor words it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reset {
    At(Timestamp),
    In(Duration),
    /// The next time that a clock shows this. Without a zone it is this machine's clock.
    #[serde(skip)]
    OnTheClock {
        date: Option<civil::Date>,
        weekday: Option<civil::Weekday>,
        time: civil::Time,
        zone: Option<String>,
    },
}

impl Reset {
    fn after(&self, now: &ZonedDateTime) -> Option<Timestamp> {
        let (date, weekday, time, zone) = match self {
            Self::At(time) => return Some(*time),
            Self::In(wait) => return now.timestamp().checked_add(*wait).ok(),
            Self::OnTheClock { date, weekday, time, zone } => (date, weekday, time, zone),
        };
        let now = zone.as_ref().and_then(|zone| now.in_tz(zone).ok()).unwrap_or_else(|| now.clone());
        // Such a time has no seconds, so the limit may last until the end of that minute.
        let on = |day: civil::Date| {
            let start = day.to_datetime(*time).to_zoned_datetime(now.time_zone().clone()).ok()?;
            start.timestamp().checked_add(59.seconds()).ok()
        };
        let days = now.date().series(1.day()).take(8).filter(|day| weekday.is_none_or(|named| named == day.weekday()));
        date.map_or_else(|| days.filter_map(on).find(|time| *time >= now.timestamp()), on)
    }
}

/// A failed request, as a dialect reads it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trouble {
    pub kind: FailureKind,
    pub reset: Option<Reset>,
}

impl From<FailureKind> for Trouble {
    fn from(kind: FailureKind) -> Self {
        Self { kind, reset: None }
    }
}

impl Trouble {
    pub fn seen_at(&self, now: &ZonedDateTime) -> Failure {
        Failure { kind: self.kind, resets_at: self.reset.as_ref().and_then(|reset| reset.after(now)) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    pub kind: FailureKind,
    pub resets_at: Option<Timestamp>,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.resets_at {
            Some(time) => write!(f, "{}, resets {}", self.kind, text::local_time(time)),
            None => self.kind.fmt(f),
        }
    }
}

/// The end of a leg: the attempt went on with another worker, or later with the same.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hop {
    /// As [`super::RunSpec::worker_name`] gives it, and so is `to`.
    pub from: String,
    pub to: String,
    pub failure: Failure,
    /// Present if the run waited before it went on.
    pub waited_ms: Option<u64>,
    /// The harness, session and spend of the leg that ended.
    pub harness: Option<String>,
    pub session_id: Option<String>,
    pub spend: Spend,
}

/// How much of one of an account's limits is used.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Quota {
    /// Such as `5 hours`.
    pub window: String,
    pub used_percent: f64,
    pub resets_at: Option<Timestamp>,
}

/// Who pays for a worker's requests.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", content = "source", rename_all = "snake_case")]
pub enum Payer {
    Subscription,
    /// With the variable or setting that supplies it.
    Key(String),
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_on_the_clock_is_the_next_such_time() {
        let tuesday: ZonedDateTime = "2026-12-29T16:00:30+00:00[UTC]".parse().unwrap();
        let reset = |weekday, hour, minute| {
            let time = civil::time(hour, minute, 0, 0);
            Reset::OnTheClock { date: None, weekday, time, zone: None }.after(&tuesday).unwrap().to_string()
        };
        assert_eq!(reset(None, 16, 0), "2026-12-29T16:00:59Z");
        assert_eq!(reset(None, 15, 45), "2026-12-30T15:45:59Z");
        assert_eq!(reset(Some(civil::Weekday::Tuesday), 9, 0), "2027-01-05T09:00:59Z");
    }
}
