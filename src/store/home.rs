//! Where each of our files lives. `docs/storage.md` describes them.

use std::path::{Path, PathBuf};

use uuid::Uuid;

use crate::run::RunSpec;

/// The folder of pi-harness-delegate's own predecessor.
const LEGACY_FOLDER: &str = "claude-delegate";

#[derive(Clone, Debug)]
pub struct Home {
    agent_dir: PathBuf,
}

pub fn digest(bytes: &[u8]) -> String {
    Uuid::new_v5(&Uuid::NAMESPACE_URL, bytes).simple().to_string()
}

fn project_key(root: &Path) -> String {
    digest(root.as_os_str().as_encoded_bytes())[..12].to_owned()
}

fn file_safe(name: &str) -> String {
    name.chars().take(64).map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' }).collect()
}

impl Home {
    pub fn new(agent_dir: PathBuf) -> Self {
        Self { agent_dir }
    }

    /// Holds all that pi-deputy stores.
    pub fn folder(&self) -> PathBuf {
        self.agent_dir.join("delegate")
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder().join(name)
    }

    pub fn settings(&self) -> PathBuf {
        self.agent_dir.join("settings.json")
    }

    pub fn trust_decisions(&self) -> PathBuf {
        self.agent_dir.join("trust.json")
    }

    pub fn sessions(&self) -> PathBuf {
        self.path("sessions")
    }

    /// Holds a parent session's journal and its subagents' sessions.
    pub fn session(&self, id: &str, cwd: &Path) -> PathBuf {
        // An id chosen with `--session-id` is unique only within its project.
        let name = match Uuid::try_parse(id) {
            Ok(uuid) => uuid.to_string(),
            Err(_) => digest(cwd.join(id).as_os_str().as_encoded_bytes()),
        };
        self.sessions().join(name)
    }

    /// Holds a marker for each session in `cwd` that has runs but no file of its own.
    pub fn unsaved(&self, cwd: &Path) -> PathBuf {
        self.path("unsaved").join(digest(cwd.as_os_str().as_encoded_bytes()))
    }

    pub fn unsaved_marker(&self, id: &str, cwd: &Path) -> PathBuf {
        self.unsaved(cwd).join(digest(id.as_bytes()))
    }

    pub fn owners(&self) -> PathBuf {
        self.path("owners")
    }

    pub fn slots(&self) -> PathBuf {
        self.path("slots")
    }

    pub fn resumable(&self) -> PathBuf {
        self.path("resumable")
    }

    pub fn session_locks(&self) -> PathBuf {
        self.path("session-locks")
    }

    pub fn pi_sessions(&self) -> PathBuf {
        self.path("pi-sessions")
    }

    pub fn agent_sessions(&self) -> PathBuf {
        self.path("agent-sessions")
    }

    /// Holds the one session file of a run on the harness `pi`.
    pub fn pi_session(&self, id: &str) -> PathBuf {
        self.pi_sessions().join(file_safe(id))
    }

    /// Holds the session of a controller's agent on one task, and its role.
    pub fn agent_session(&self, id: &str) -> PathBuf {
        self.agent_sessions().join(file_safe(id))
    }

    /// pi's own sessions, in a folder for each project.
    pub fn sessions_of_pi(&self) -> PathBuf {
        self.agent_dir.join("sessions")
    }

    /// Where other pi extensions keep the user's agents.
    pub fn agents_of_pi(&self) -> PathBuf {
        self.agent_dir.join("agents")
    }

    /// Where `pi install npm:…` puts packages.
    pub fn packages(&self) -> PathBuf {
        self.agent_dir.join("npm").join("node_modules")
    }

    /// The legacy folder, then today's.
    pub fn templates(&self) -> [PathBuf; 2] {
        Self::templates_in(&self.agent_dir)
    }

    pub fn templates_in(folder: &Path) -> [PathBuf; 2] {
        [LEGACY_FOLDER, "delegate"].map(|name| folder.join(name).join("templates"))
    }

    /// Holds a folder of transcripts for each harness.
    pub fn outputs(&self) -> PathBuf {
        self.path("outputs")
    }

    pub fn legacy_outputs(&self) -> PathBuf {
        self.agent_dir.join(LEGACY_FOLDER).join("outputs")
    }

    pub fn spend_log(&self) -> PathBuf {
        self.path("spend.jsonl")
    }

    pub fn quota(&self, harness: &str) -> PathBuf {
        self.spend_log().with_file_name("quota").join(format!("{harness}.json"))
    }

    pub fn version_cache(&self, identity: &str) -> PathBuf {
        self.path("versions").join(digest(identity.as_bytes()))
    }

    /// Holds [`Self::worktrees`] for each project.
    pub fn all_worktrees(&self) -> PathBuf {
        self.path("worktrees")
    }

    /// Holds a folder for each worktree that was made of the repository at `root`.
    pub fn worktrees(&self, root: &Path) -> PathBuf {
        self.all_worktrees().join(project_key(root))
    }

    /// Holds a folder for each apply or undo that has begun and not ended.
    pub fn open_applies(&self) -> PathBuf {
        self.path("applies").join("open")
    }

    /// Holds a folder for each apply that can be undone.
    pub fn finished_applies(&self) -> PathBuf {
        self.path("applies").join("done")
    }

    pub fn apply_lock(&self, root: &Path) -> PathBuf {
        self.path("applies").join("locks").join(project_key(root))
    }

    pub fn diffs(&self) -> PathBuf {
        self.path("diffs")
    }

    /// In a folder of its own, because the worker is given the folder.
    pub fn new_diff(&self) -> PathBuf {
        self.diffs().join(Uuid::new_v4().to_string()).join("changes.diff")
    }

    pub fn new_transcript(&self, spec: &RunSpec) -> PathBuf {
        let (folder, mode) = (spec.harness().unwrap_or("subagent"), spec.agent().unwrap_or("task"));
        let time = jiff::Timestamp::now().strftime("%Y-%m-%dT%H-%M-%S-%3fZ");
        let unique = Uuid::new_v4().as_fields().0;
        self.outputs().join(file_safe(folder)).join(format!("{time}-{}-{unique:08x}.md", file_safe(mode)))
    }
}
