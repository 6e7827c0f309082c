//! The worker that is a pi session in this process. The host drives pi's SDK; this side tells it when, reads the
//! session's events, and decides which ended sessions stay in memory.

use std::collections::VecDeque;
use std::path::PathBuf;

use dashmap::DashMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use ts_rs::TS;

use super::shell::Shells;
use super::worker::{Command, Link};
use super::{Engine, Signal, Submission};
use crate::dialect::json;
use crate::dialect::pi::PiEvents;
use crate::run::{Ending, Event, RunKey, WorkerKind, limits};
use crate::store::files;

#[derive(Clone, Debug, Serialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct SidekickStart {
    key: RunKey,
    /// The id of the parent session.
    parent: String,
    /// The attempt whose session is still in memory, and is to be used.
    reuse: Option<RunKey>,
    /// Otherwise the session file to reopen; without one, a new session is made in `folder`.
    file: Option<String>,
    folder: Option<PathBuf>,
    prompt: String,
    cwd: PathBuf,
    /// As `provider/id`.
    model: Option<String>,
    thinking: Option<String>,
    is_trusted: bool,
    excluded_extensions: Vec<String>,
}

/// What the host tells of a sidekick. `finished` comes last, and always.
#[derive(Debug, Deserialize, TS)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum SidekickReport {
    /// The session is ready, and is about to be given the prompt.
    Opened {
        file: Option<String>,
    },
    /// One of pi's session events, as JSON.
    Event {
        json: String,
    },
    /// An extension blocked a tool call, whose arguments are given as JSON.
    Blocked {
        name: String,
        json: String,
    },
    Note {
        text: String,
    },
    Finished {
        error: Option<String>,
    },
}

#[derive(Default)]
pub struct Sidekicks {
    working: DashMap<RunKey, (mpsc::UnboundedSender<SidekickReport>, Shells)>,
    /// Oldest first.
    retained: Mutex<VecDeque<RunKey>>,
}

/// Ends a sidekick's part in the engine, also when its worker is dropped.
struct Working<'a> {
    engine: &'a Engine,
    key: &'a RunKey,
    shells: Shells,
    can_be_retained: bool,
}

impl Drop for Working<'_> {
    fn drop(&mut self) {
        self.shells.order_end();
        self.engine.sidekicks.working.remove(self.key);
        let mut retained = self.engine.sidekicks.retained.lock();
        let released = if self.can_be_retained {
            retained.push_back(self.key.clone());
            (retained.len() > limits::RETAINED_SESSIONS).then(|| retained.pop_front()).flatten()
        } else {
            Some(self.key.clone())
        };
        if let Some(key) = released {
            self.engine.host.signal(Signal::ReleaseSidekick { key });
        }
    }
}

impl Engine {
    pub fn report(&self, key: &RunKey, report: SidekickReport) {
        if let Some(working) = self.sidekicks.working.get(key) {
            let _ = working.0.send(report);
        }
    }

    pub(super) fn shells(&self, key: &RunKey) -> Option<Shells> {
        self.sidekicks.working.get(key).map(|working| working.1.clone())
    }

    pub(super) async fn work_as_sidekick(&self, key: &RunKey, submission: &Submission, mut link: Link) {
        let (reporter, mut reports) = mpsc::unbounded_channel();
        let mut working = Working { engine: self, key, shells: Shells::default(), can_be_retained: false };
        self.sidekicks.working.insert(key.clone(), (reporter, working.shells.clone()));
        self.host.signal(Signal::StartSidekick(self.start_of(key, submission)));

        let (mut dialect, mut ready) = (PiEvents::default(), Vec::new());
        let (mut has_opened, mut has_finished, mut session_file) = (false, false, None);
        while !has_finished {
            tokio::select! {
                Some(command) = link.commands.recv() => match command {
                    Command::Steer(message) => self.host.signal(Signal::SteerSidekick { key: key.clone(), message }),
                    Command::Stop => self.host.signal(Signal::AbortSidekick { key: key.clone() }),
                    Command::Answer { .. } => {}
                },
                _ = reports.recv_many(&mut ready, usize::MAX) => {}
            }
            let mut events = Vec::new();
            for report in ready.drain(..) {
                match report {
                    SidekickReport::Opened { file } => (has_opened, session_file) = (true, file),
                    SidekickReport::Event { json } => {
                        if let Err(error) = dialect.line(&json::repaired(json.as_bytes()), &mut events) {
                            tracing::debug!(%error, "skipped an unreadable event");
                        }
                        // pi creates the file only with the prompt. Until then the run has not begun.
                        if let Some(id) = session_file.take_if(|_| dialect.has_prompt) {
                            events.push(Event::SessionStarted { id, model: submission.spec.model.clone() });
                        }
                    }
                    SidekickReport::Blocked { name, json } => {
                        events.push(Event::Denied(json::tool_call(name, serde_json::from_str(&json).ok()).to_string()));
                    }
                    SidekickReport::Note { text } => events.push(Event::Note(text)),
                    SidekickReport::Finished { error } => {
                        events.extend(error.map(|error| Event::Ended(Ending::error(error))));
                        has_finished = true;
                    }
                }
            }
            link.emit(events).await;
        }
        working.can_be_retained = has_opened;
        working.shells.end().await;
    }

    fn start_of(&self, key: &RunKey, Submission { spec, prompt, options, .. }: &Submission) -> SidekickStart {
        let mut retained = self.sidekicks.retained.lock();
        let place = retained.iter().position(|kept| (&kept.session, kept.id) == (&key.session, key.id));
        let mut reuse = place.and_then(|place| retained.remove(place));
        drop(retained);
        // Another pi may have continued the run on disk since.
        if let Some(stale) = reuse.take_if(|kept| kept.attempt + 1 != key.attempt) {
            self.host.signal(Signal::ReleaseSidekick { key: stale });
        }
        let folder = self.session(&key.session).map(|session| session.lock().folder().join(key.id.to_string()));
        SidekickStart {
            key: key.clone(),
            parent: key.session.clone(),
            reuse,
            file: spec.resume.clone(),
            folder: folder.filter(|folder| files::create_folder(folder).is_ok()),
            prompt: prompt.to_string(),
            cwd: spec.cwd.clone(),
            model: spec.model.clone(),
            thinking: match &spec.worker {
                WorkerKind::Sidekick { thinking } => thinking.clone(),
                WorkerKind::Harness { .. } => None,
            },
            is_trusted: options.loads_project_config,
            excluded_extensions: options.excluded_extensions.clone(),
        }
    }
}
