use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::app::{self, App, ToolRequest};
use crate::engine::{Charge, Mark, Moment};
use crate::host::{Caller, SessionInfo, TypedCommand};
use crate::render::{OutputMode, Reply};
use crate::run::{Finished, random_hex};
use crate::worker::scripted::{Attempt, SCRIPT};

pub const AT_ONCE: usize = 2;
pub const MODEL: &str = "acme/small";
pub const OTHER_MODEL: &str = "rival/large";

/// One pi with a trusted project, and the attempts that its runs have begun.
pub struct Scene {
    pub folder: tempfile::TempDir,
    pub app: Arc<App>,
    pub session: String,
    pub begun: mpsc::UnboundedReceiver<Attempt>,
    pub charged_usd: f64,
    delivered: Vec<Arc<Finished>>,
}

/// Lets the engine do all that it can do now.
pub async fn settle() {
    tokio::time::sleep(Duration::from_millis(200)).await;
}

impl Scene {
    /// `settings` are those under `delegate`.
    pub fn new(settings: Value) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join("project")).unwrap();
        std::fs::write(folder.path().join("settings.json"), json!({"delegate": settings}).to_string()).unwrap();
        let (script, begun) = mpsc::unbounded_channel();
        SCRIPT.set(Some(script));
        let app = App::new(folder.path().to_owned(), drop);
        let mut scene = Self { folder, app, session: String::new(), begun, charged_usd: 0.0, delivered: Vec::new() };
        scene.open_session("parent");
        scene
    }

    pub fn open_session(&mut self, id: &str) {
        self.session = id.into();
        let cwd = self.caller().cwd;
        self.app.attach(SessionInfo { id: id.into(), cwd, file: None, has_ui: false, is_terminal: false });
        self.app.engine.sessions.collect(id, Moment::Opening, Vec::new());
    }

    /// `path` is relative to the home folder, which holds `project`.
    pub fn write(&self, path: &str, content: &str) {
        crate::store::files::write_atomically(&self.folder.path().join(path), content.as_bytes()).unwrap();
    }

    fn caller(&self) -> Caller {
        let caller = json!({
            "id": random_hex(8),
            "session": self.session,
            "cwd": self.folder.path().join("project"),
            "env": {"PI_SIDEKICKS_CONCURRENCY": AT_ONCE.to_string(), "HOME": self.folder.path()},
            "trust": {"piTrusts": true, "hasApproveFlag": true, "piDecided": true},
            "models": {"current": MODEL, "available": [{"provider": "acme", "id": "small", "name": "Small"}, {"provider": "rival", "id": "large", "name": "Large"}]},
            "pi": {"command": ["pi"], "extensions": [], "loadsOnlyThose": false, "providerFiles": {}, "agentExtension": ""},
        });
        serde_json::from_value(caller).unwrap()
    }

    /// The call is made at once, whether or not its reply is awaited.
    pub fn call(&self, tool: &str, params: Value) -> impl Future<Output = Reply> + use<> {
        let params = app::in_our_words(tool, params.as_object().unwrap().clone());
        let request = ToolRequest { name: tool.into(), known: params.keys().cloned().collect(), params };
        let replying = tokio::spawn(app::call_tool(self.app.clone(), self.caller(), request));
        async { replying.await.unwrap() }
    }

    pub fn type_in(&self, name: &str, text: &str) -> impl Future<Output = Reply> + use<> {
        let (app, call) = (self.app.clone(), self.app.open_call(self.caller()));
        let typed = TypedCommand { name: name.into(), text: text.into() };
        let replying = tokio::spawn(async move { app::run_command(&app, &call, &typed, OutputMode::Text).await });
        async { replying.await.unwrap().reply }
    }

    pub async fn subagent(&self) -> Reply {
        self.call("subagent", json!({"task": "Look around"})).await
    }

    /// A background run on the harness `pi`, with `more` parameters.
    pub async fn delegate(&self, more: Value) -> Reply {
        let mut params = json!({"task": "Look around", "harness": "pi", "mode": "ask", "background": true});
        params.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        self.call("delegate", params).await
    }

    pub async fn message(&self, id: &str, message: &str) -> Reply {
        self.call("subagent_message", json!({"id": id, "message": message})).await
    }

    pub async fn next_attempt(&mut self) -> Option<Attempt> {
        settle().await;
        let attempt = self.begun.try_recv().ok()?;
        attempt.begin().await;
        settle().await;
        Some(attempt)
    }

    /// Takes what is due, and shows the engine that it has reached the conversation. Returns all that ever has.
    pub async fn deliver(&mut self) -> &[Arc<Finished>] {
        settle().await;
        let mut marks = Vec::new();
        loop {
            let due = self.app.engine.sessions.collect(&self.session, Moment::BeforeRequest, marks);
            self.charged_usd += due.charges.iter().map(|charge| charge.usd).sum::<f64>();
            if due.results.is_empty() && due.charges.is_empty() {
                return &self.delivered;
            }
            let posted =
                due.charges.into_iter().map(|Charge { key, tokens, usd, .. }| Mark::Spend { key, tokens, usd });
            marks = due.results.iter().map(|result| Mark::Result { key: result.key.clone() }).chain(posted).collect();
            self.delivered.extend(due.results);
        }
    }
}
