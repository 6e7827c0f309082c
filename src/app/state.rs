//! All that lives as long as the process.

use std::path::PathBuf;
use std::sync::Arc;

use super::turns::Turns;
use crate::controller::{self, Teams};
use crate::delegate::{self, ShownHistory};
use crate::engine::Engine;
use crate::host::{Caller, SessionInfo, Signal};
use crate::plan::{Call, Calls};
use crate::subagent::{self, Subagents};
use crate::workspace::worktree::Worktrees;

pub const TOOL_NAMES: [&str; 9] = [
    delegate::CHANGES_TOOL,
    delegate::DELEGATE_TOOL,
    delegate::CLAUDE_TOOL,
    delegate::MODES_TOOL,
    subagent::START_TOOL,
    subagent::MESSAGE_TOOL,
    subagent::STOP_TOOL,
    subagent::LIST_TOOL,
    controller::TOOL_NAME,
];

pub struct App {
    pub engine: Arc<Engine>,
    pub teams: Teams,
    pub(super) subagents: Subagents,
    pub(super) shown_history: ShownHistory,
    pub(super) turns: Turns,
    calls: Arc<Calls>,
}

impl App {
    pub fn new(agent_dir: PathBuf, listener: impl Fn(Signal) + Send + Sync + 'static) -> Arc<Self> {
        let engine = Arc::new(Engine::new(agent_dir, listener));
        let (teams, subagents, shown_history, turns) = Default::default();
        let calls = Calls::new(engine.clone(), TOOL_NAMES.into());
        Arc::new(Self { engine, teams, subagents, shown_history, turns, calls })
    }

    pub fn open_call(&self, caller: Caller) -> Call {
        self.calls.open(caller)
    }

    /// Tells whether [`Self::recover`] has anything to do. If not, a session starts without a thread or a file lock.
    pub fn attach(&self, session: SessionInfo) -> bool {
        let worktrees = Worktrees::new(&self.engine.home, &session.cwd, &Default::default());
        self.engine.sessions.attach(session) || !self.teams.is_empty() || worktrees.needs_settling()
    }

    /// Takes up what earlier sessions and processes left. Returns what the user has to be told.
    pub async fn recover(&self, call: &Call) -> Vec<String> {
        self.teams.leave_all_but(&call.caller.cwd);
        self.engine.sessions.recover(call.session()).await;
        let worktrees = call.worktrees();
        if worktrees.needs_settling() { worktrees.settle().await } else { Vec::new() }
    }
}
