use super::*;
use crate::harness::kind_named;
use crate::host::Caller;
use crate::plan::Trust;
use crate::run::Permission::{self, Edit, Readonly};
use crate::store::{Home, files};

/// A home folder `~` with pi's `agent` folder in it, and a project beside it.
struct World {
    _folder: tempfile::TempDir,
    home: Home,
    caller: Caller,
}

impl World {
    fn with<P: AsRef<str>, T: AsRef<str>>(contents: impl IntoIterator<Item = (P, T)>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let (user, cwd) = (folder.path().join("user"), folder.path().join("project"));
        for (path, content) in contents {
            let path = path.as_ref().strip_prefix("~/").map_or(cwd.join(path.as_ref()), |path| user.join(path));
            files::write_atomically(&path, content.as_ref().as_bytes()).unwrap();
        }
        let env = [("HOME".to_owned(), user.to_string_lossy().into_owned())].into();
        Self { home: Home::new(user.join("agent")), caller: Caller { cwd, env, ..Caller::default() }, _folder: folder }
    }

    fn catalog(&self, trust: Trust) -> Catalog<'_> {
        Catalog::load(&self.home, &self.caller, trust)
    }

    fn find(&self, name: &str) -> Result<AgentDef, String> {
        self.catalog(Trust::Trusted).find(name, &[]).map(|(_, agent)| agent.clone()).map_err(|refusal| refusal.message)
    }
}

fn markdown(matter: &str, body: &str) -> String {
    format!("---\n{matter}\n---\n{body}")
}

fn agent_in(folder: &str, matter: &str) -> Result<AgentDef, String> {
    World::with([(format!("~/{folder}/mine.md"), markdown(matter, "Body"))]).find("mine")
}

#[test]
fn every_shipped_template_has_its_documented_tier_and_no_model() {
    for entry in World::with::<&str, &str>([]).catalog(Trust::Refused).all() {
        let template = entry.agent.clone().unwrap();
        let edits = ["implement", "docs", "general"].contains(&template.name.as_str());
        assert_eq!(template.access, Access::Tier(if edits { Edit } else { Readonly }));
        assert_eq!((template.model, template.verify, template.warnings), (None, None, vec![]));
    }
}

#[test]
fn each_layer_of_templates_replaces_those_before_it() {
    let folders =
        ["claude-delegate/templates", "delegate/templates", "delegate/templates/shared", "delegate/templates/codex"];
    let layers = ["~/agent", ".pi"].map(|top| folders.map(|folder| format!("{top}/{folder}/any.md"))).concat();
    for count in 1..=layers.len() {
        let world = World::with(layers[..count].iter().map(|path| (path, markdown("name: review", path))));
        let body = |trust, harness: &str| {
            world.catalog(trust).find("review", &[harness.into()]).unwrap().1.instructions.clone()
        };
        assert_eq!(body(Trust::Trusted, "codex"), layers[count - 1]);
        assert_eq!(body(Trust::Undecided, "claude"), layers[count.min(3) - 1]);
    }
}

#[test]
fn a_broken_override_blocks_its_mode_and_no_other() {
    for (file, matter) in [("mine", "name: general\npermission readonly"), ("general", "nmae: general")] {
        let world = World::with([(format!("~/agent/delegate/templates/{file}.md"), markdown(matter, ""))]);
        assert!(world.find("general").unwrap_err().contains(".md is broken, line "));
        assert!(world.find("docs").is_ok() && world.catalog(Trust::Refused).faults().len() == 1);
    }
}

#[test]
fn every_tools_folders_are_read_and_the_projects_need_trust() {
    let usual = markdown("description: Helps", "Body");
    let toml = "description = 'Helps'\ndeveloper_instructions = 'Body'".to_owned();
    let json = r#"{/* mine */ "agent": {"mine": {"description": "Helps", "prompt": "Body"}}}"#.to_owned();
    for (of_user, of_project, content) in [
        ("agent/agents/team/mine.md", ".pi/agents/mine.md", &usual),
        (".agents/mine.md", ".agents/agents/mine.md", &usual),
        (".claude/agents/a/b/mine.md", ".claude/agents/Mine.MD", &usual),
        (".codex/agents/mine.toml", ".codex/agents/mine.toml", &toml),
        (".config/opencode/agent/mine.md", ".opencode/agents/mine.md", &usual),
        (".config/opencode/opencode.jsonc", "opencode.json", &json),
        (".gemini/agents/mine.md", ".gemini/agents/mine.md", &usual),
        (".copilot/agents/mine.md", ".github/agents/mine.agent.md", &usual),
        (".claude/agents/mine.md", ".pi/my-agents/mine.md", &usual),
    ] {
        for (path, needs_trust) in [(format!("~/{of_user}"), false), (of_project.to_owned(), true)] {
            let world = World::with([(&path, content)]);
            let agent = world.find("mine").unwrap_or_else(|fault| panic!("{path}: {fault}"));
            assert_eq!((agent.description.as_str(), agent.instructions.as_str()), ("Helps", "Body"), "{path}");
            let untrusted = world.catalog(Trust::Undecided);
            assert_eq!(untrusted.find("mine", &[]).is_err(), needs_trust, "{path}");
            assert_eq!(
                (untrusted.project_files("mine").len(), untrusted.project_files("ask").len()),
                (needs_trust.into(), 0)
            );
        }
    }
}

#[test]
fn what_lies_among_the_agents_is_none() {
    let named = markdown("name: other\ndescription: Helps", "Body");
    let world = World::with([
        (".claude/agents/README.md", named.as_str()),
        (".claude/agents/notes.md", "# Notes\n\n---\n\nMore"),
        (".agents/skills/x/reference.md", &named),
        (".agents/plans/next.md", "# Plan"),
        (".pi/agents/steps.chain.md", &named),
        (".pi/agents/off.md", &markdown("enabled: false", "Body")),
    ]);
    assert!(world.catalog(Trust::Trusted).all().all(|entry| entry.source == Source::Builtin));
}

#[test]
fn our_modes_come_first_then_files_then_the_usual_role_names() {
    let world = World::with(["plan", "scout", "x"].map(|file| {
        let name = if file == "x" { "Code Reviewer" } else { file };
        (format!("~/.claude/agents/{file}.md"), markdown(&format!("name: {name}"), "Mine"))
    }));
    let format = |name| world.find(name).unwrap().format;
    assert_eq!(["plan", "Plan", "planner", "Explore", "general-purpose"].map(format), [Format::Template; 5]);
    assert_eq!(["claude/plan", "scout", "code-reviewer", "code_reviewer", "x"].map(format), [Format::Claude; 5]);
    let catalog = world.catalog(Trust::Trusted);
    assert!(["code-reviewer", "reviewer", "claude/plan"].iter().all(|word| catalog.is_name(word)));
    assert!(!["Scout", "scout,", "worker", "fix", ""].iter().any(|word| catalog.is_name(word)));
}

#[test]
fn a_file_that_is_not_yaml_reads_whole() {
    let matter = "name: mine\ndescription: Use it when: tests fail.\\nExamples: <example>\nContext: PR #12\nuser: \"fix\"\n\
        I will look\n  such as this: help\nassistant: \"ok\"\n</example>\ntools: Read, Grep\nmodel: sonnet\ncolor: red\nhooks:\n  Stop:\n    - x";
    for file in [
        markdown(matter, "{{task}}"),
        format!("\u{feff}<!-- v2 -->\n{}", markdown(matter, "{{task}}")).replace('\n', "\r\n"),
    ] {
        let agent = World::with([("~/.claude/agents/a.md", file)]).find("mine").unwrap();
        assert!(
            agent
                .description
                .starts_with("Use it when: tests fail.\nExamples: <example>\nContext: PR #12\nuser: \"fix\"")
        );
        assert!(agent.is_read_only() && agent.ignored.contains(&"hooks".to_owned()));
        assert_eq!((agent.model.as_deref(), agent.instructions.as_str()), (Some("sonnet"), "{{task}}"));
    }
}

#[test]
fn a_tool_list_holds_on_pi_and_narrows_the_tier_on_a_cli() {
    let all = "read grep find ls edit write bash powershell";
    let cases: [(&str, &str, Option<&str>, Permission, Permission); 26] = [
        (".claude/agents", "tools: # only reading\n  # as ever\n  - Read", Some("read"), Readonly, Readonly),
        (".claude/agents", "  allowed tools: Read", Some("read"), Readonly, Readonly),
        (".claude/agents", "disallowedTools: Wrte", Some(all), Readonly, Readonly),
        (".config/opencode/agents", "tools:\n  'ba*': false", Some(all), Readonly, Readonly),
        ("agent/agents", "isolated: true\nacceptanceRole: writer", Some(all), Edit, Edit),
        ("agent/agents", "runner:\n  type: external-cli\n  adapter: codex-exec", None, Readonly, Readonly),
        (".claude/agents", "", None, Edit, Edit),
        (".claude/agents", "tools: '*'\npermissionMode: bypassPermissions", None, Edit, Edit),
        (".claude/agents", "tools: Read, Grep, Glob", Some("read grep find"), Readonly, Readonly),
        (".claude/agents", "tools: Read, Bash", Some("read bash powershell"), Readonly, Readonly),
        (".claude/agents", "tools: Read, Bash(git diff:*), Bash(a, b)", Some("read"), Readonly, Readonly),
        (".claude/agents", "tools:\n  - Read\n  - Write", Some("read write"), Edit, Readonly),
        (".claude/agents", "tools: [Read, Edit, Bash, WebFetch]", Some("read edit bash powershell"), Edit, Edit),
        (".claude/agents", "disallowedTools: Write, Edit, Bash(rm:*)", Some("read grep find ls"), Readonly, Readonly),
        (".claude/agents", "disallowedTools: mcp__db", Some(all), Edit, Edit),
        (".claude/agents", "permissionMode: plan", None, Readonly, Readonly),
        (".claude/agents", "tols: Read", None, Readonly, Readonly),
        (".claude/agents", "tools: All tools except Edit, Write", None, Readonly, Readonly),
        (".config/opencode/agents", "tools: {edit: false, bash: false}", Some("read grep find ls"), Readonly, Readonly),
        (
            ".config/opencode/agents",
            "tools: {write: false, bash: false}",
            Some("read grep find ls"),
            Readonly,
            Readonly,
        ),
        ("agent/agents", "tools: none", Some(""), Readonly, Readonly),
        (".gemini/agents", "tools:\n- read_file\n- grep_search\n- mcp_*", Some("read grep"), Readonly, Readonly),
        (
            ".config/opencode/agents",
            "tools:\n  write: false\n  edit: false\n  bash: false",
            Some("read grep find ls"),
            Readonly,
            Readonly,
        ),
        (
            ".config/opencode/agents",
            "permission:\n  edit: deny\n  bash:\n    '*': ask",
            Some("read grep find ls"),
            Readonly,
            Readonly,
        ),
        (
            ".copilot/agents",
            "tools: ['search/codebase', 'github/edit', 'fetch']",
            Some("read grep find ls"),
            Readonly,
            Readonly,
        ),
        (".copilot/agents", "tools: [read, edit, execute]", Some("read edit write bash powershell"), Edit, Edit),
    ];
    for (folder, matter, tools, on_pi, on_codex) in cases {
        let agent = agent_in(folder, &format!("description: Helps\n{matter}")).unwrap();
        let tier = |harness| agent.tier_on(kind_named(harness)).unwrap().0;
        let names = agent.tool_names().map(|names| names.join(" "));
        assert_eq!((names.as_deref(), tier("pi"), tier("codex")), (tools, on_pi, on_codex), "{matter}");
    }
    for matter in [
        "disallowedTools: Read(.env)",
        "description: Helps\ntools Read",
        "maxTurns: many",
        "description: Helps\nreadonly true",
        "runner: {adapter: cursor-agent}",
    ] {
        assert!(agent_in(".claude/agents", matter).unwrap_err().contains("is broken, line "), "{matter}");
    }
}

#[test]
fn opencodes_settings_limit_an_agent_wherever_they_are() {
    let (agent, limits) = (
        markdown("description: Helps", "Body"),
        r#"{"agent": {"mine": {"permission": {"edit": "deny", "bash": "deny"}, "steps": 4}}}"#,
    );
    for (file, variable) in [
        (".opencode/opencode.json", None),
        ("own/opencode.json", Some(("OPENCODE_CONFIG_DIR", "own"))),
        ("own.json", Some(("OPENCODE_CONFIG", "own.json"))),
    ] {
        let mut world = World::with([("~/.config/opencode/agents/mine.md", agent.as_str()), (file, limits)]);
        let cwd = world.caller.cwd.clone();
        world.caller.env.extend(variable.map(|(name, path)| (name.to_owned(), cwd.join(path).display().to_string())));
        let mine = world.find("mine").unwrap();
        assert_eq!(
            (mine.is_read_only(), mine.max_turns, mine.instructions.as_str()),
            (true, Some(4), "Body"),
            "{file}"
        );
    }
}

#[test]
fn a_limit_outside_the_front_matter_is_not_lost() {
    for file in ["tools: read\n---\nBody", "----\ntools: read\n----\nBody"] {
        assert!(
            World::with([("~/agent/agents/mine.md", file)])
                .find("mine")
                .unwrap_err()
                .contains("between two `---` lines")
        );
    }
    let with_settings = |keys: &str| {
        let settings = format!(r#"{{"agent": {{"mine": {keys}}}}}"#);
        World::with([(".opencode/agents/mine.md", "Body"), ("~/.config/opencode/opencode.json", &settings)])
            .find("mine")
    };
    assert!(with_settings(r#"{"permission": {"edit": "deny", "bash": "deny"}}"#).unwrap().is_read_only());
    assert!(with_settings(r#"{"disable": true}"#).is_err());
}

#[test]
fn an_agent_that_another_hides_keeps_the_name_that_found_it() {
    let world = World::with([
        ("~/.claude/agents/safe.md", markdown("name: implement", "")),
        ("~/.claude/agents/x.md", markdown("name: own", "")),
    ]);
    let catalog = world.catalog(Trust::Trusted);
    let lasting = |name| catalog.lasting_name(name, catalog.find(name, &[]).unwrap().0);
    assert_eq!(["safe", "x", "Reviewer"].map(lasting), ["safe", "own", "review"]);
}

#[test]
fn limits_and_effort_are_read_in_each_tools_words() {
    let read = |matter| {
        let agent = agent_in("agent/agents", matter).unwrap();
        (agent.model, agent.thinking, agent.max_turns, agent.timeout_sec, agent.needs_worktree)
    };
    for matter in [
        "model: a/b:high\nmax_turns: 5\ntimeoutMs: 120000\nisolation: worktree",
        "model: [a/b, c]\neffort: high\nsteps: 5\ntimeout_mins: 2\nisolation: worktree",
    ] {
        assert_eq!(read(matter), (Some("a/b".into()), Some("high".into()), Some(5), Some(120.0), true));
    }
    assert_eq!(read("model: inherit\neffort: ultra"), (None, None, None, None, false));
}

#[test]
fn among_a_thousand_agents_one_is_found_by_its_purpose_or_a_near_name() {
    let file = |name: String, purpose: &str| {
        (format!("~/.claude/agents/{name}.md"), markdown(&format!("description: {purpose}"), "Body"))
    };
    let many = (0..1000).map(|n| file(format!("helper-{n}"), "Reviews changes to the database layer"));
    let world = World::with(many.chain([file("schema-smith".into(), "Writes database migrations")]));
    for wanted in ["an agent for migrating the database", "schema-smth"] {
        let refusal = world.find(wanted).unwrap_err();
        assert!(refusal.contains("best:\n- schema-smith: Writes") && refusal.len() < 1000, "{refusal}");
    }
}

#[test]
fn a_codex_file_that_says_nothing_is_no_agent() {
    for file in ["", "\n", "# name = 'later'\n"] {
        assert!(super::foreign::parse_toml("blank", file).is_none(), "{file:?}");
    }
}
