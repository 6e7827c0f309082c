//! Helpers that tests in several layers share.

use proptest::test_runner::{Config, RngSeed};

use crate::run::{Env, Finished, Outcome, Reason, RunId, RunKey, RunSnapshot, RunSpec, Spend, WorkerKind};

/// The same cases on every run.
pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}

pub fn key(id: u32) -> RunKey {
    RunKey { session: "s".into(), id: RunId(id), attempt: 1 }
}

/// System programs, and none of the developer's configuration.
pub fn system_env() -> Env {
    [("PATH", "/usr/local/bin:/usr/bin:/bin"), ("GIT_CONFIG_NOSYSTEM", "1")]
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .into()
}

/// A temporary folder, filled by a shell script.
pub struct Folder(tempfile::TempDir);

impl Folder {
    pub fn made_by(script: &str) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        folder.run(script);
        folder
    }

    /// Returns what the script printed.
    pub fn run(&self, script: &str) -> String {
        let mut shell = std::process::Command::new("/bin/sh");
        shell.args(["-ec", script]).current_dir(self.path()).env_clear().envs(system_env());
        shell.env("GIT_CONFIG_PARAMETERS", "'user.name=test' 'user.email=test@example.invalid'");
        let output = shell.output().unwrap();
        let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        assert!(output.status.success(), "{script}\n{stdout}{stderr}");
        stdout.into_owned()
    }

    pub fn path(&self) -> &std::path::Path {
        self.0.path()
    }
}

pub fn subagent_spec() -> RunSpec {
    let spec = RunSpec::new(WorkerKind::PLAIN_SUBAGENT, "Look around".into(), "/".into());
    RunSpec { model: Some("acme/small".into()), ..spec }
}

/// A subagent's success.
pub fn finished(answer: &str) -> Finished {
    let snapshot = RunSnapshot { output: answer.into(), output_line: 12, ..RunSnapshot::default() };
    Finished {
        key: key(1),
        spec: subagent_spec().into(),
        transcript: "/t.md".into(),
        spent_earlier: Spend::default(),
        outcome: Outcome { reason: Reason::Completed, cause: None, snapshot },
    }
}
