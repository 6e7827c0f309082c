//! The entry points of the targets in `fuzz/`. Each takes any bytes, and panics only on a fault of ours.

use crate::dialect::acp::{Acp, AcpConfig, Quirks};
use crate::dialect::{AmpStream, ClaudeStream, CodexExec, CodexServer, Dialect, Effects, OpenCodeRun, PiRpc, json};
use crate::plan::agents::template;
use crate::run::Event;
use crate::store::journal::{Journal, Record};
use crate::store::settings::SettingsFile;

/// Each line goes to the dialect as its CLI's output, but for a few that stand for the engine's commands.
fn replay(dialect: &mut dyn Dialect, bytes: &[u8]) {
    let mut out = Effects::default();
    dialect.open("prompt", &mut out);
    for line in bytes.split(|byte| *byte == b'\n').map(json::repaired) {
        match line.strip_prefix('!') {
            Some("stop") => dialect.interrupt(&mut out),
            Some(message) => dialect.steer(message, &mut out),
            None => {
                let _ = dialect.line(&line, &mut out);
                dialect.log_line(&line, &mut out);
                dialect.stderr_line(&line, &mut out);
            }
        }
        for event in std::mem::take(&mut out.events) {
            if let Event::PermissionRequested(request) = event {
                dialect.answer(&request.id, if line.len() % 2 == 0 { Ok(()) } else { Err("no".into()) }, &mut out);
            }
        }
        dialect.stage();
    }
    dialect.close(&mut out);
}

pub fn dialects(bytes: &[u8]) {
    replay(&mut ClaudeStream::new(None), bytes);
    replay(&mut AmpStream::new(None, Some(vec!["Read"])), bytes);
    replay(&mut CodexExec::new(None), bytes);
    replay(&mut CodexServer::new("read-only", None, None), bytes);
    replay(&mut OpenCodeRun::new(None, None, None), bytes);
    replay(&mut PiRpc::omp(None), bytes);
}

pub fn acp(bytes: &[u8]) {
    let config = AcpConfig {
        title: "agent".into(),
        cwd: "/".into(),
        resume: bytes.len().is_multiple_of(2).then(|| "s".into()),
        mode: Some("plan".into()),
        auth_method: None,
        model: None,
        thinking: Some("low".into()),
        add_dirs: Vec::new(),
        spent_usd: Some(1.0),
        takes_steering: true,
        quirks: Quirks::NONE,
    };
    replay(&mut Acp::new(config), bytes);
}

pub fn command(bytes: &[u8]) {
    crate::delegate::parse_command(&String::from_utf8_lossy(bytes));
}

pub fn front_matter(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    drop((template::parse(&text), template::intended_name(&text)));
    crate::controller::parse_agent(&text);
}

pub fn settings(bytes: &[u8]) {
    drop(SettingsFile::parse(&String::from_utf8_lossy(bytes)).map(|file| file.settings()));
}

/// Whatever a journal holds, a record that is appended to it can be read back.
pub fn journal(bytes: &[u8]) {
    let folder = tempfile::tempdir().expect("a temporary folder");
    let mut journal = Journal::in_folder(folder.path());
    std::fs::write(journal.path(), bytes).expect("a writable folder");
    let record = Record::Delivered { key: "fuzz/a1/1".parse().expect("a valid key") };
    if journal.append(&record).is_ok() {
        assert_eq!(Journal::in_folder(folder.path()).read_new().last(), Some(&record));
    }
}

#[test]
fn every_target_takes_every_seed() {
    for seed in
        ["fuzz/seeds", "__test__/recordings"].iter().flat_map(|folder| crate::store::files::list(folder.as_ref()))
    {
        let bytes = std::fs::read(seed).unwrap();
        [dialects, acp, command, front_matter, settings, journal].iter().for_each(|target| target(&bytes));
    }
}
