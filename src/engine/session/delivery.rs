//! A session's side of the engine: attaching, and collecting what is due to it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use ts_rs::TS;

use super::outbox::{Delivery, Moment};
use super::{Session, SessionInfo};
use crate::engine::{Charge, Engine, Signal};
use crate::run::{Finished, RunId, RunKey, Tokens, text};
use crate::store::files;

/// What we leave in a session's entries, and the host reads back. They are the proof of delivery.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, TS)]
#[serde(tag = "mark", rename_all = "camelCase")]
pub enum Mark {
    Started {
        key: RunKey,
    },
    Result {
        key: RunKey,
    },
    /// Several marks in one entry, as for a fan-out.
    Several {
        marks: Vec<Mark>,
    },
    /// A fork was told that these runs report to the original session.
    Elsewhere {
        keys: Vec<RunKey>,
    },
    Spend {
        key: RunKey,
        tokens: Tokens,
        usd: f64,
    },
}

#[derive(Default)]
pub struct Collected {
    pub results: Vec<Arc<Finished>>,
    pub wake: bool,
    pub charges: Vec<Charge>,
    /// For a fork: runs in its history that report to the original.
    pub elsewhere: Vec<RunKey>,
    /// For the user: results of sessions in this folder that were never saved.
    pub orphaned_results: Vec<Arc<Finished>>,
    pub ask_again_in: Option<Duration>,
    /// A result that would wake the parent is still to come.
    pub expects_more: bool,
}

impl Engine {
    /// The first `collect` after this must be `Opening`, with the marks of all the session's entries.
    /// Tells whether anything can be due to the session before it starts a run.
    pub fn attach(&self, info: SessionInfo) -> bool {
        if info.has_ui {
            self.load_unsaved_sessions(&info);
        }
        self.host.session_attached(&info);
        let (id, has_ui) = (info.id.clone(), info.has_ui);
        let session = self.open_session(info.clone());
        let mut session = session.lock();
        (session.info, session.is_attached) = (info, true);
        session.seen.clear();
        session.ledger.forget_posted();
        let has_runs = !session.runs.is_empty() || session.journal.path().exists();
        drop(session);
        if has_ui {
            self.tell_of_runs_elsewhere(&id);
        }
        has_runs || self.sessions.len() > 1
    }

    /// A session shows only its own runs, and those of the one before it go on spending.
    fn tell_of_runs_elsewhere(&self, id: &str) {
        let others: Vec<_> =
            self.sessions.iter().filter(|other| other.key() != id).map(|other| other.clone()).collect();
        let count: usize = others.iter().map(|session| session.lock().live().count()).sum();
        if count > 0 {
            let runs = text::count(count, "run");
            let text =
                format!("Still at work for other sessions: {runs}. /resume goes back there, to watch or stop them.");
            self.host.signal(Signal::Notice { text });
        }
    }

    pub fn detach(&self, session_id: &str) {
        if let Some(session) = self.session(session_id) {
            session.lock().detach();
        }
    }

    pub fn collect(&self, session_id: &str, moment: Moment, marks: Vec<Mark>) -> Collected {
        let Some(session) = self.session(session_id) else { return Collected::default() };
        let (mut collected, info) = {
            let mut session = session.lock();
            marks.into_iter().for_each(|mark| session.saw(mark));
            (session.collect(moment), session.info.clone())
        };
        if info.has_ui && moment != Moment::Opening {
            collected.orphaned_results = self.take_orphaned_results(&info);
        } else if info.has_ui && self.sessions.len() > 1 {
            // pi draws a session only after it has started.
            collected.ask_again_in = Some(Duration::ZERO);
        }
        collected
    }

    fn load_unsaved_sessions(&self, current: &SessionInfo) {
        #[derive(Deserialize)]
        struct Marker {
            session: SessionInfo,
        }
        for path in files::list(&self.home.unsaved(&current.cwd)) {
            if let Some(Marker { session }) =
                std::fs::read(path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok())
                && session.id != current.id
            {
                let session = self.open_session(session);
                let mut session = session.lock();
                if !session.is_saved() {
                    session.refresh();
                }
                session.unmark_if_settled();
            }
        }
    }

    fn take_orphaned_results(&self, current: &SessionInfo) -> Vec<Arc<Finished>> {
        let mut orphaned_results = Vec::new();
        for session in self.all_sessions() {
            let mut session = session.lock();
            if !session.is_attached
                && !session.outbox.is_empty()
                && session.info.cwd == current.cwd
                && !session.is_saved()
            {
                for finished in session.outbox.take_all() {
                    session.mark_delivered(finished.key.clone());
                    orphaned_results.push(finished);
                }
                session.unmark_if_settled();
            }
        }
        orphaned_results
    }
}

impl Session {
    fn saw(&mut self, mark: Mark) {
        match mark {
            Mark::Started { key } => {
                self.reserve(key.id);
                if key.session != self.info.id && !self.seen.contains(&key) {
                    self.inherited.insert(key);
                }
            }
            Mark::Result { key } => {
                self.reserve(key.id);
                self.inherited.remove(&key);
                if self.outbox.remove(&key) {
                    self.mark_delivered(key.clone());
                }
                self.seen.insert(key);
            }
            Mark::Several { marks } => marks.into_iter().for_each(|mark| self.saw(mark)),
            Mark::Elsewhere { keys } => self.inherited.retain(|key| !keys.contains(key)),
            Mark::Spend { key, tokens, usd } => {
                self.reserve(key.id);
                self.ledger.saw_posted(key, tokens, usd);
            }
        }
    }

    /// An id that the conversation already mentions must never name another run.
    fn reserve(&mut self, id: RunId) {
        self.last_id = self.last_id.max(id.0);
    }

    fn collect(&mut self, moment: Moment) -> Collected {
        if moment == Moment::Opening || self.awaits_other_processes() {
            self.refresh();
        }
        if moment == Moment::Requesting {
            self.turn += 1;
        }
        let now = Instant::now();
        let waking_turns: Vec<_> =
            self.live().filter(|live| live.delivery == Delivery::Wake).map(|live| live.turn).collect();
        let taken = self.outbox.take(moment, |turn| waking_turns.contains(&turn), now);
        taken.consumed.into_iter().for_each(|key| self.mark_delivered(key));
        self.unmark_if_settled();
        Collected {
            results: taken.results,
            wake: taken.wake,
            charges: self.ledger.take_owed(),
            elsewhere: if moment == Moment::Opening {
                std::mem::take(&mut self.inherited).into_iter().collect()
            } else {
                Vec::new()
            },
            orphaned_results: Vec::new(),
            ask_again_in: taken.ask_again_at.map(|at| at.saturating_duration_since(now)),
            expects_more: !waking_turns.is_empty() || self.outbox.holds_a_wake_up(),
        }
    }
}
