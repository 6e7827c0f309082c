//! The worker that is a pi session in this process. The host drives pi's SDK; this side tells it when, reads the
//! session's events, and decides which ended sessions stay in memory.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use dashmap::DashMap;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::orders::{Command, Link, Orders};
use super::shell::Shells;
use crate::dialect::pi::{self, PiEvents, READING_TOOLS};
use crate::dialect::{json, trouble};
use crate::host::{Host, Signal, SubagentReport, SubagentStart};
use crate::run::{Ending, Event, RunKey, ShellPolicy, ToolCall, limits, text};
use crate::store::files;

/// pi's events at which an extension cannot affect a subagent's work: they come after it, or only in the user's session.
const EVENTS_BESIDE_WORK: [&str; 10] = [
    "session_shutdown",
    "session_before_switch",
    "session_before_fork",
    "session_before_tree",
    "session_tree",
    "session_info_changed",
    "project_trust",
    "user_bash",
    "ui_prompt_start",
    "ui_prompt_end",
];

/// What such a session does not get of the parent's.
#[derive(Clone, Debug, PartialEq)]
pub struct SessionResources {
    pub excluded_extensions: Vec<String>,
    pub withheld_tools: Vec<String>,
}

/// What a session was opened with, and cannot change while it stays in memory.
#[derive(Clone, PartialEq)]
struct Terms {
    resources: SessionResources,
    loads_project_config: bool,
}

/// The sessions that the host has in memory.
pub struct PiSessions {
    host: Arc<Host>,
    working: DashMap<RunKey, (mpsc::UnboundedSender<SubagentReport>, Shells)>,
    /// Oldest first.
    retained: Mutex<VecDeque<(RunKey, Terms)>>,
}

/// Ends an attempt's shell commands and retains or releases its session, also when the worker is dropped.
struct Working<'a> {
    sessions: &'a PiSessions,
    key: &'a RunKey,
    shells: Shells,
    /// Present if it can be retained.
    terms: Option<Terms>,
}

impl Drop for Working<'_> {
    fn drop(&mut self) {
        self.shells.order_end();
        self.sessions.working.remove(self.key);
        let mut retained = self.sessions.retained.lock();
        let released = if let Some(terms) = self.terms.take() {
            retained.push_back((self.key.clone(), terms));
            (retained.len() > limits::RETAINED_SESSIONS).then(|| retained.pop_front()).flatten().map(|(key, _)| key)
        } else {
            Some(self.key.clone())
        };
        if let Some(key) = released {
            self.sessions.host.signal(Signal::ReleaseSubagent { key });
        }
    }
}

impl PiSessions {
    pub fn new(host: Arc<Host>) -> Self {
        Self { host, working: DashMap::new(), retained: Mutex::default() }
    }

    pub fn report(&self, key: &RunKey, report: SubagentReport) {
        if let Some(working) = self.working.get(key) {
            let _ = working.0.send(report);
        }
    }

    /// Absent once the attempt has ended.
    pub fn shells(&self, key: &RunKey) -> Option<Shells> {
        self.working.get(key).map(|working| working.1.clone())
    }

    /// An error means that the session could not be started.
    pub(super) async fn work(
        &self,
        resources: &SessionResources,
        orders: &Orders<'_>,
        link: &mut Link,
    ) -> Result<(), String> {
        let (key, spec, (reporter, mut reports)) = (orders.key, orders.spec, mpsc::unbounded_channel());
        let mut working = Working { sessions: self, key, shells: Shells::of(orders), terms: None };
        let terms = Terms { resources: resources.clone(), loads_project_config: orders.loads_project_config };
        self.working.insert(key.clone(), (reporter, working.shells.clone()));
        // `delegate` names a session by an id, where a subagent has the path of its file.
        let name = spec.harness().map(|_| spec.resume.clone().unwrap_or_else(|| uuid::Uuid::new_v4().to_string()));
        self.host.signal(Signal::StartSubagent(Box::new(self.start_of(&terms, orders, name.as_deref())?)));

        let (mut dialect, mut ready, mut calls) = (PiEvents::default(), Vec::new(), HashMap::new());
        let (mut has_opened, mut has_finished, mut session_file) = (false, false, None);
        while !has_finished {
            tokio::select! {
                Some(command) = link.commands.recv() => match command {
                    Command::Steer(message) => self.host.signal(Signal::SteerSubagent { key: key.clone(), message }),
                    Command::Price { .. } => {}
                    Command::Stop => self.host.signal(Signal::AbortSubagent { key: key.clone() }),
                    Command::Answer { request_id: id, verdict } => {
                        self.host.signal(Signal::AnswerSubagent { key: key.clone(), id, denial: verdict.err() });
                    }
                },
                _ = reports.recv_many(&mut ready, usize::MAX) => {}
            }
            let mut events = Vec::new();
            for report in ready.drain(..) {
                match report {
                    SubagentReport::Opened { file, context_window } => {
                        (has_opened, session_file) = (true, file.map(|file| name.clone().unwrap_or(file)));
                        events.extend(context_window.map(Event::ContextWindow));
                    }
                    SubagentReport::Asks { id, name, json, is_supervised } => {
                        let input = serde_json::from_str(&json::repaired(json.as_bytes())).unwrap_or_default();
                        let escapes_sandbox = orders.shell == ShellPolicy::Sandbox && is_supervised != Some(true);
                        match pi::permission_request(id.clone(), &name, &input, escapes_sandbox) {
                            Some(request) => events.push(Event::PermissionRequested(request)),
                            None => self.host.signal(Signal::AnswerSubagent { key: key.clone(), id, denial: None }),
                        }
                    }
                    SubagentReport::Event { json } => {
                        if let Err(error) = dialect.line(&json::repaired(json.as_bytes()), &mut events) {
                            tracing::debug!(%error, "skipped an unreadable event");
                        }
                        // pi creates the file only with the prompt. Until then the run has not begun.
                        if let Some(id) = session_file.take_if(|_| dialect.has_prompt) {
                            events.push(Event::SessionStarted { id, model: spec.model.clone() });
                        }
                    }
                    SubagentReport::Blocked { name, json } => {
                        events.push(Event::Denied(json::tool_call(name, serde_json::from_str(&json).ok()).to_string()));
                    }
                    SubagentReport::LeftOut { names } => events.push(Event::NoteOnce(format!(
                        "Subagents do not start extensions that add nothing to their work: {}.",
                        text::listed(&names, names.len())
                    ))),
                    SubagentReport::Note { text } => events.push(Event::Note(text)),
                    SubagentReport::Finished { error } => {
                        events.extend(error.as_deref().map(|error| Event::RequestFailed(trouble::at_exit(error))));
                        events.extend(error.map(|error| Event::Ended(Ending::error(error))));
                        has_finished = true;
                    }
                }
            }
            if spec.permission().is_some() || spec.tools.is_some() {
                note_missing_tools(&mut events, &mut calls);
            }
            link.emit(events).await;
        }
        // A session of the harness `pi` is opened anew each time, since its next attempt can have another tier.
        working.terms = (has_opened && name.is_none()).then_some(terms);
        working.shells.end().await;
        Ok(())
    }

    fn start_of(&self, terms: &Terms, orders: &Orders, name: Option<&str>) -> Result<SubagentStart, String> {
        let (key, spec, resources) = (orders.key, orders.spec, &terms.resources);
        let mut retained = self.retained.lock();
        let place = retained.iter().position(|(kept, _)| (&kept.session, kept.id) == (&key.session, key.id));
        let mut reuse = place.and_then(|place| retained.remove(place));
        drop(retained);
        // Another pi may have continued the run on disk since, and a further leg may have another model.
        if let Some((stale, _)) =
            reuse.take_if(|(kept, its_terms)| kept.attempt + 1 != key.attempt || its_terms != terms)
        {
            self.host.signal(Signal::ReleaseSubagent { key: stale });
        }
        let (folder, file) = match name.map(|name| orders.home.pi_session(name)) {
            None => (orders.session_folder.join(key.id.to_string()), spec.resume.clone()),
            Some(folder) => {
                let file = files::list(&folder).pop().map(|file| file.to_string_lossy().into_owned());
                if let Some(missing) = spec.resume.as_ref().filter(|_| file.is_none()) {
                    return Err(format!("pi has no session {missing}."));
                }
                (folder, file)
            }
        };
        let (is_read_only, mut tools) = (spec.is_read_only(), spec.tools.clone());
        if is_read_only {
            tools
                .get_or_insert_with(|| READING_TOOLS.map(String::from).into())
                .retain(|tool| READING_TOOLS.contains(&tool.as_str()));
        }
        Ok(SubagentStart {
            key: key.clone(),
            parent: key.session.clone(),
            reuse: reuse.map(|(kept, _)| kept),
            file,
            folder: Some(folder).filter(|folder| files::has_room(folder)),
            prompt: orders.prompt.to_owned(),
            cwd: spec.cwd.clone(),
            project: spec.origin().to_owned(),
            fork: spec.fork_point().map(String::from),
            tools,
            withheld_tools: resources.withheld_tools.clone(),
            loads_extensions: !is_read_only,
            model: spec.model.clone(),
            thinking: spec.thinking.clone(),
            is_trusted: orders.loads_project_config,
            excluded_extensions: resources.excluded_extensions.clone(),
            events_beside_work: EVENTS_BESIDE_WORK.into(),
        })
    }
}

/// A call to a tool that the tier removed fails before anyone is asked.
fn note_missing_tools(events: &mut Vec<Event>, calls: &mut HashMap<String, ToolCall>) {
    let mut denials = Vec::new();
    for event in events.iter() {
        match event {
            Event::ToolStarted { id, call } => drop(calls.insert(id.clone(), call.clone())),
            Event::ToolEnded { id, ok, output } => {
                denials.extend(calls.remove(id).filter(|call| !ok && pi::is_refusal(&call.name, output)));
            }
            _ => {}
        }
    }
    events.extend(denials.iter().map(|call| Event::Denied(call.to_string())));
}
