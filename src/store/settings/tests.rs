use serde_json::{Value, json};

use super::*;

#[derive(schemars::JsonSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "only its schema is used")]
pub(super) enum NumberOrConcurrency {
    Number(usize),
    Object(Concurrency),
}

#[derive(schemars::JsonSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "only its schema is used")]
pub(super) enum TextOrList {
    Text(String),
    List(Vec<String>),
}

fn read(file: Value) -> Settings {
    SettingsFile::parse(&file.to_string()).unwrap().settings()
}

#[test]
fn a_harness_overrides_the_shared_values() {
    let settings = read(json!({"delegate": {
        "model": "a", "maxBudgetUsd": "2.5", "maxConcurrent": 0, "timeoutMs": null, "modelAliases": {"x": "1", "y": "2"},
        "harnesses": {"Codex": {"model": "b", "editShell": "Deny", "maxBudgetUsd": 9, "modelAliases": {"y": "3"}}},
    }}));
    let (codex, claude) = (settings.for_harness(&["codex"]), settings.for_harness(&["claude"]));
    assert_eq!(
        (codex.model.as_deref(), codex.max_budget_usd, codex.edit_shell),
        (Some("b"), Some(9.0), Some(ShellPolicy::Deny))
    );
    assert_eq!(json!(codex.model_aliases), json!({"x": "1", "y": "3"}));
    assert_eq!((claude.model.as_deref(), claude.max_budget_usd), (Some("a"), Some(2.5)));
    assert_eq!((settings.harness_runs_at_once(), settings.warnings), (None, vec![]));
}

#[test]
fn a_limit_for_one_harness_leaves_the_shared_limit_at_its_default() {
    let settings = read(json!({"delegate": {"maxConcurrent": {"perHarness": {"claude": 1}}}}));
    assert_eq!((settings.harness_runs_at_once(), settings.runs_at_once_on(&["claude"])), (Some(4), Some(1)));
}

#[test]
fn a_limit_reads_alike_however_its_number_is_written() {
    for three in [json!(3), json!(3.0), json!(" 3")] {
        assert_eq!(read(json!({"delegate": {"maxConcurrent": three}})).harness_runs_at_once(), Some(3));
        let settings = read(json!({"delegate": {"maxConcurrent": {"global": three, "perHarness": {"amp": three}}}}));
        assert_eq!((settings.harness_runs_at_once(), settings.runs_at_once_on(&["amp"])), (Some(3), Some(3)));
    }
}

#[test]
fn a_misspelt_or_misplaced_cap_holds_and_is_named() {
    for (file, named) in [
        (json!({"Delegate": {"maxBudgetUsd": 1}, "delegate": {"model": "a"}}), "\"Delegate\""),
        (json!({"delegate.maxBudgetUsd": 1}), "\"delegate.maxBudgetUsd\""),
        (json!({"pi-deputy": {"maxBudgetUsd": "$1"}}), "\"pi-deputy\""),
        (json!({"delegate.maxBudgetUsd": 1, "delegate": {"maxBudgetUsd": 5}}), "\"delegate.maxBudgetUsd\""),
        (json!({"maxBudgetUsd": 1}), "\"maxBudgetUsd\""),
        (json!({"delegate": {"maxBudget": 1}}), "delegate.maxBudget"),
        (json!({"delegate": {"max_budget_usd": 1}}), "delegate.max_budget_usd"),
        (json!({"delegate": {"harness": {"claude": {"maxBugdetUsd": 1}}}}), "delegate.harness"),
    ] {
        let settings = read(file);
        assert_eq!(
            (settings.for_harness(&["claude"]).max_budget_usd, settings.lost_limit),
            (Some(1.0), None),
            "{named}"
        );
        assert!(settings.warnings[0].contains(named), "{named}");
    }
}

#[test]
fn a_timeout_without_its_unit_is_in_the_one_that_makes_sense() {
    for time in [600, 600_000] {
        assert_eq!(read(json!({"delegate": {"timeout": time}})).for_harness(&["claude"]).timeout_ms, Some(600_000));
    }
}

#[test]
fn a_limit_that_cannot_be_read_is_not_passed_over() {
    for ours in [
        json!({"maxBudgetUsd": "1,50"}),
        json!({"subagents": {"budget": 1}}),
        json!({"editShell": "never"}),
        json!({"harnesses": {"claude": {"withholdEnv": ["KEY", 7]}}}),
        json!({"claude": {"maxBudgetUsd": 1}}),
        json!({"harnesses": [{"maxBudgetUsd": 1}]}),
    ] {
        assert!(read(json!({"delegate": ours})).lost_limit.is_some(), "{ours}");
    }
}

#[test]
fn wrong_values_and_keys_are_named_and_the_rest_applies() {
    let settings = read(json!({"delegate": {
        "timeoutMs": -1, "defaultMode": "ask", "maxConcurrent": {"global": 2, "perHarness": {"amp": "many"}},
        "harnesses": {"claude": {"modle": "x", "args": ["a", 1], "model": "kept"}, "codex": 7},
    }}));
    assert_eq!((settings.default_mode.as_deref(), settings.harness_runs_at_once()), (Some("ask"), Some(2)));
    assert_eq!(settings.for_harness(&["claude"]).model.as_deref(), Some("kept"));
    assert_eq!(
        settings.warnings,
        [
            "The setting delegate.timeoutMs was ignored: -1 is not a whole number above 0.",
            "The setting delegate.maxConcurrent.perHarness.amp was ignored: \"many\" is not a whole number (0 for no limit).",
            "The setting delegate.harnesses.claude.modle is unknown and was ignored. Did you mean model?",
            "The setting delegate.harnesses.claude.args was ignored: invalid type: integer `1`, expected a string.",
            "The setting delegate.harnesses.codex was ignored: invalid type: integer `7`, expected an object.",
        ]
    );
    assert_eq!(read(json!({"delegate": true})).warnings.len(), 1);
}

#[test]
fn the_older_key_applies_whole_only_when_it_is_alone() {
    let legacy = json!({"model": "opus", "maxBudgetUsd": 3, "defaultHarness": "codex"});
    let alone = read(json!({"claudeDelegate": legacy}));
    assert_eq!((alone.default_harness.clone(), alone.for_harness(&["codex"]).model), (None, None));
    let claude = alone.for_harness(&["claude"]);
    assert_eq!((claude.model.as_deref(), claude.max_budget_usd), (Some("opus"), Some(3.0)));
    let claude = read(json!({"claudeDelegate": legacy, "delegate": {}})).for_harness(&["claude"]);
    assert_eq!((claude.model.as_deref(), claude.max_budget_usd), (Some("opus"), None));
}

#[test]
fn a_broken_file_is_an_error_with_its_line_and_is_never_overwritten() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("settings.json");
    assert_eq!(SettingsFile::load(&path).unwrap().settings(), Settings::default());
    std::fs::write(&path, "{\n\"delegate\": {,}}").unwrap();
    assert!(initialize(&path).unwrap_err().contains("line 2"));
    assert_eq!(std::fs::read_to_string(&path).unwrap(), "{\n\"delegate\": {,}}");
}

/// `npm run typings` rewrites it.
#[test]
fn the_committed_schema_is_that_of_the_types() {
    /// pi's settings, as far as pi-deputy reads them.
    #[derive(schemars::JsonSchema)]
    #[expect(dead_code, reason = "only its schema is used")]
    struct PiSettings {
        delegate: Option<Settings>,
    }
    let (schema, path) =
        (json!(schemars::schema_for!(PiSettings)), concat!(env!("CARGO_MANIFEST_DIR"), "/settings.schema.json"));
    if std::env::var_os("PI_DEPUTY_WRITE_SCHEMA").is_some() {
        std::fs::write(path, format!("{schema:#}\n")).unwrap();
    }
    let committed: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    assert!(committed == schema, "settings.schema.json is out of date; run `npm run typings`");
}
