//! The reply to a stop.

use super::reply::Reply;
use super::results::results;
use crate::engine::{Mark, Stopped};
use crate::run::{Finished, Status, limits};

pub const BY_THE_USER: &str = "Stopped by the user.";

pub fn stop(stop: Stopped) -> Reply {
    match stop {
        Stopped::ForCaller(finished) if has_more_to_tell(&finished) => {
            Reply { is_error: false, ..results(&[finished], limits::RESULT_CHARS) }
        }
        Stopped::ForCaller(finished) => stopped(&finished).marked(Mark::Result { key: finished.key.clone() }),
        Stopped::Now(finished) => stopped(&finished),
        Stopped::Already(finished) => about(&finished, format!("already {}.", finished.outcome.status())),
    }
}

/// Whether "stopped" would leave out something that no message will bring.
fn has_more_to_tell(Finished { spec, outcome, .. }: &Finished) -> bool {
    outcome.status() != Status::Stopped
        || !spec.is_subagent()
        || spec.own_copy().is_some()
        || outcome.snapshot.in_place.as_ref().is_some_and(|files| !files.all().is_empty())
        || !outcome.snapshot.warnings.is_empty()
}

fn stopped(finished: &Finished) -> Reply {
    let undelivered = finished.outcome.snapshot.undelivered.iter();
    let lost: String = undelivered.map(|message| format!("\nMessage not delivered: {message}")).collect();
    match finished.outcome.status() {
        Status::Stopped => about(finished, format!("stopped.{lost}")),
        status => about(finished, format!("already {status}.{lost}")),
    }
}

fn about(Finished { key, outcome, .. }: &Finished, news: String) -> Reply {
    Reply::saying(format!("{} {news}", key.id)).with("id", key.id).with("status", outcome.status())
}
