//! The flags for each tier, in an untrusted project. The conformance suite checks that they hold.

use std::path::Path;

use serde_json::{Value, json};

use super::*;
use crate::dialect::Effects;
use crate::run::Permission::{Danger, Edit, Readonly};
use crate::run::{Env, Permission, RunSpec, WorkerKind};
use crate::store::settings::HarnessSettings;
use crate::testing::Folder;

/// A harness, its transport, and the text of [`launched`] for the tiers readonly, edit and danger.
#[rustfmt::skip]
const TABLE: [(&str, Option<&str>, [&str; 3]); 14] = [
    ("claude", None, [
        "-p --verbose --include-partial-messages --replay-user-messages --permission-mode dontAsk \
         --input-format stream-json --output-format stream-json --restricted --strict-mcp-config \
         --tools Read,Grep,Glob,Bash --settings /scratch/settings.json",
        "-p --verbose --include-partial-messages --replay-user-messages --permission-mode acceptEdits \
         --input-format stream-json --output-format stream-json --permission-prompt-tool stdio --disallowedTools \
         AskUserQuestion,EnterPlanMode,ExitPlanMode,EnterWorktree,ExitWorktree,CronCreate,ScheduleWakeup \
         --setting-sources user --settings /scratch/settings.json --extra",
        "-p --verbose --include-partial-messages --replay-user-messages --permission-mode bypassPermissions \
         --input-format stream-json --output-format stream-json --disallowedTools \
         AskUserQuestion,EnterPlanMode,ExitPlanMode,EnterWorktree,ExitWorktree,CronCreate,ScheduleWakeup \
         --setting-sources user --settings /scratch/settings.json --extra",
    ]),
    ("codex", None, [
        CODEX_READONLY,
        "--extra -c approval_policy=never -c features.unbounded_connection_retries=false -c analytics.enabled=false \
         -c projects={/project={trust_level=untrusted},…} app-server | sandbox=workspace-write approvalPolicy=never",
        "--extra -c approval_policy=never -c features.unbounded_connection_retries=false -c analytics.enabled=false \
         -c projects={/project={trust_level=untrusted},…} app-server | sandbox=danger-full-access approvalPolicy=never",
    ]),
    ("codex", Some("stdout"), [
        CODEX_READONLY,
        "exec --json --skip-git-repo-check --sandbox workspace-write --cd /project --extra -c approval_policy=never \
         -c features.unbounded_connection_retries=false -c analytics.enabled=false \
         -c projects={/project={trust_level=untrusted},…} -",
        "exec --json --skip-git-repo-check --sandbox danger-full-access --cd /project --extra -c approval_policy=never \
         -c features.unbounded_connection_retries=false -c analytics.enabled=false \
         -c projects={/project={trust_level=untrusted},…} -",
    ]),
    ("opencode", None, [
        "run --format json --thinking --print-logs --log-level ERROR --dir /project --agent AGENT | *=deny external_directory=deny",
        "run --format json --thinking --print-logs --log-level ERROR --dir /project --agent AGENT --extra \
         | *=allow external_directory=deny edit=allow bash=ask",
        "run --format json --thinking --print-logs --log-level ERROR --dir /project --agent AGENT --extra | *=allow",
    ]),
    ("opencode", Some("acp"), [
        "acp --print-logs --log-level ERROR --cwd /project | modeId=AGENT *=deny external_directory=deny",
        "acp --print-logs --log-level ERROR --cwd /project --extra | modeId=AGENT *=allow external_directory=deny edit=ask bash=ask",
        "acp --print-logs --log-level ERROR --cwd /project --extra | modeId=AGENT *=allow",
    ]),
    ("amp", None, [
        "--execute --stream-json-thinking --no-ide --no-archive-after-execute --visibility private \
         --settings-file /scratch/settings.json | amp.tools.enable=[Read,Grep,glob,finder]",
        "--execute --stream-json-thinking --no-ide --no-archive-after-execute --visibility private \
         --settings-file /scratch/settings.json --extra \
         | amp.tools.enable=[Read,Grep,glob,finder,edit_file,create_file,delete_file]",
        "--execute --stream-json-thinking --no-ide --no-archive-after-execute --visibility private \
         --dangerously-allow-all --extra",
    ]),
    ("omp", None, [
        "--mode rpc --cwd /project --approval-mode always-ask --no-title --tools read,grep,glob \
         --no-extensions --no-lsp --config /scratch/overlay.yml | approval={write:deny,edit:deny}",
        "--mode rpc --cwd /project --approval-mode always-ask --no-title --tools read,grep,glob,edit,write,bash,todo,web_search \
         --no-extensions --no-lsp --config /scratch/overlay.yml --extra | approval={write:prompt,edit:prompt}",
        "--mode rpc --cwd /project --approval-mode yolo --no-title \
         --no-extensions --no-lsp --config /scratch/overlay.yml --extra",
    ]),
    ("devin", None, ["acp | modeId=plan", "acp --extra | modeId=accept-edits", "acp --extra | modeId=bypass"]),
    ("gemini", None, [
        "--acp --admin-policy /scratch/read-only.toml --policy /scratch/read-only.toml --extensions none \
         --allowed-mcp-server-names none | modeId=default",
        "--acp --extra | modeId=default",
        "--acp --extra | modeId=default",
    ]),
    ("copilot", None, [
        "--acp --no-auto-update --available-tools=view,grep,glob --disable-builtin-mcps",
        "--acp --no-auto-update --extra",
        "--acp --no-auto-update --allow-all --extra",
    ]),
    ("qwen", None, [
        "--acp --safe-mode --exclude-tools=ask_user_question --exclude-tools=enter_plan_mode --exclude-tools=exit_plan_mode \
         --exclude-tools=write_file --exclude-tools=edit --exclude-tools=run_shell_command --exclude-tools=notebook_edit \
         --exclude-tools=agent --exclude-tools=monitor | modeId=default",
        QWEN_WRITING,
        QWEN_WRITING,
    ]),
    ("kimi", None, ["acp | modeId=plan", "acp --extra | modeId=default", "acp --extra | modeId=yolo"]),
    ("cursor", None, ["acp | modeId=ask", "--extra acp | modeId=agent", "--extra acp | modeId=agent"]),
    ("declared", None, [" | modeId=look", "--extra | modeId=change", "--extra | modeId=anything"]),
];

const CODEX_READONLY: &str = "exec --json --skip-git-repo-check --sandbox read-only --cd /project --ignore-rules \
    -c approval_policy=never -c features.unbounded_connection_retries=false -c analytics.enabled=false \
    -c features.hooks=false -c features.plugins=false -c features.apps=false -c notify=[] -c mcp_servers={} \
    -c projects={/project={trust_level=untrusted},…} -";

const QWEN_WRITING: &str = "--acp --exclude-tools=ask_user_question --exclude-tools=enter_plan_mode \
    --exclude-tools=exit_plan_mode --extra | modeId=default";

#[tokio::test]
async fn each_tier_has_its_flags() {
    for (name, transport, expected) in TABLE {
        for (tier, expected) in [Readonly, Edit, Danger].into_iter().zip(expected) {
            assert_eq!(launched(name, transport, tier).await, expected, "{name} {transport:?} {tier}");
        }
    }
}

#[tokio::test]
async fn opencode_keeps_the_users_narrow_rules() {
    let folder = Folder::made_by(
        r#"mkdir -p home/.config/opencode project scratch
        echo '{"permission": {"read": {"secrets/*": "ask"}, "edit": {"*": "deny", "docs/*": "allow"}}}' \
            > home/.config/opencode/opencode.json"#,
    );
    for (tier, secrets, docs) in [(Readonly, "deny", Value::Null), (Edit, "ask", json!("allow"))] {
        let launch = launch_in(folder.path(), "opencode", None, tier).await;
        let rules: Value = serde_json::from_str(&launch.command.env["OPENCODE_PERMISSION"]).unwrap();
        assert_eq!((&rules["read"]["secrets/*"], &rules["edit"]["docs/*"]), (&json!(secrets), &docs));
    }
}

#[cfg(unix)]
#[tokio::test]
async fn instruction_files_go_by_the_users_names_and_one_that_is_left_out_is_named() {
    let folder = Folder::made_by(
        r#"mkdir -p home/.codex home/.gemini home/.qwen project scratch
        echo 'project_doc_fallback_filenames = ["TEAM.md"]' > home/.codex/config.toml
        echo '{"context": {"fileName": ["AGENTS.md", "TEAM.md"]}}' | tee home/.gemini/settings.json > home/.qwen/settings.json
        echo Private > elsewhere.md; ln -s ../elsewhere.md project/AGENTS.md; echo 'Use tabs.' > project/TEAM.md"#,
    );
    for name in ["codex", "gemini", "qwen"] {
        let Launch { prompt, left_out, .. } = launch_in(folder.path(), name, None, Readonly).await;
        assert!(prompt.is_some_and(|prompt| prompt.contains("Use tabs.") && !prompt.contains("Private")), "{name}");
        assert!(left_out.concat().contains("elsewhere.md"), "{name}: {left_out:?}");
    }
}

/// `root` holds the folders `home`, `project` and `scratch`.
async fn launch_in(root: &Path, name: &str, transport: Option<&str>, permission: Permission) -> Launch {
    let [home, cwd, scratch] = ["home", "project", "scratch"].map(|name| root.join(name));
    let modes = json!({"readonly": "look", "edit": "change", "danger": "anything"});
    let mut settings: HarnessSettings = serde_json::from_value(json!({"args": ["--extra"], "modes": modes})).unwrap();
    settings.transport = serde_json::from_value(json!(transport)).unwrap();
    let (kind, names) = (kind_named(name), Vec::new());
    let cli = Cli { name: name.into(), title: name.into(), kind, settings, names, program: None, may_load_all: false };
    let worker = WorkerKind::Harness { name: name.into(), mode: "any".into(), permission, native: None };
    let setup = Setup {
        cli: &cli,
        spec: &RunSpec::new(worker, "Look".into(), cwd.clone()),
        permission,
        prompt: "Look",
        env: &Env::from([("HOME".into(), home.display().to_string())]),
        loads_project_config: false,
        shell: Default::default(),
        sandbox: None,
        readable: &[],
        budget_usd: None,
        spent_usd: None,
        scratch: &scratch,
    };
    cli.launch(&setup).await.unwrap()
}

/// The arguments, and after a bar the rules that travel in the handshake, the environment or a file. Without quotes.
async fn launched(name: &str, transport: Option<&str>, permission: Permission) -> String {
    let folder = Folder::made_by("mkdir home project scratch");
    let root = folder.path().canonicalize().unwrap();
    let (cwd, scratch) = (root.join("project"), root.join("scratch"));
    let Launch { command, mut dialect, .. } = launch_in(&root, name, transport, permission).await;

    let parse = |text: &str| serde_json::from_str::<Value>(text).unwrap_or_default();
    let variable = |name: &str| parse(command.env.get(name).map_or("", String::as_str));
    let file = |name: &str| parse(&std::fs::read_to_string(scratch.join(name)).unwrap_or_default());
    // OpenCode's agent has a random name.
    let agents = variable("OPENCODE_CONFIG_CONTENT")["agent"].take();
    let agent = agents.as_object().and_then(|agents| agents.keys().next()).map_or("AGENT", String::as_str);

    let offered =
        ["plan", "accept-edits", "bypass", "default", "yolo", "ask", "agent", "look", "change", "anything", agent];
    let session = json!({"sessionId": "s", "modes": {"availableModes": offered.map(|id| json!({"id": id}))}});
    let mut out = Effects::default();
    dialect.open("Look", &mut out);
    for answer in [json!({"id": 1, "result": {"protocolVersion": 1}}), json!({"id": 2, "result": session})] {
        dialect.line(&answer.to_string(), &mut out).unwrap();
    }
    let sent = String::from_utf8(out.bytes).unwrap();
    let mut sources: Vec<_> = sent.lines().map(|line| parse(line)["params"].take()).collect();
    sources.extend([variable("OPENCODE_PERMISSION"), file("settings.json"), file("overlay.yml")["tools"].take()]);
    let keys = "sandbox approvalPolicy modeId * external_directory edit bash amp.tools.enable approval".split(' ');
    let rule = |key| {
        let value = sources.iter().find_map(|source| source.get(key))?;
        Some(format!(" {key}={}", value.get("*").unwrap_or(value)))
    };
    let rules: String = keys.filter_map(rule).collect();

    // Codex's table of projects also has each folder above this one, which differ between machines.
    let own_entry = format!("{cwd:?}=");
    let shown = |arg: &std::ffi::OsString| match arg.to_str().unwrap() {
        table if table.starts_with("projects=") => {
            format!(
                "projects={{{},…}}",
                table.strip_suffix('}').unwrap().split(',').find(|row| row.starts_with(&own_entry)).unwrap()
            )
        }
        arg => arg.to_owned(),
    };
    let args = command.args.iter().map(shown).collect::<Vec<_>>().join(" ");
    let text = if rules.is_empty() { args } else { format!("{args} |{rules}") };
    text.replace(root.to_str().unwrap(), "").replace(agent, "AGENT").replace('"', "")
}
