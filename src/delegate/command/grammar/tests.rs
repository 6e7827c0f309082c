use super::*;

const HARNESSES: [&str; 2] = ["claude", "codex"];

fn command(line: &str) -> TypedCommand {
    let (name, text) = line.split_once(' ').unwrap_or((line, ""));
    TypedCommand { name: name.into(), text: text.into() }
}

fn typed(line: &str) -> Result<RunRequest, Refusal> {
    assert_eq!(subcommand(&command(line), &HARNESSES), Ok(None), "{line}");
    let vocabulary = Vocabulary {
        harnesses: &HARNESSES,
        has_hosts: true,
        modes: &["review", "ask", "implement"],
        is_mode: &|word| {
            ["review", "ask", "implement", "debug", "code", "Debugger Pro", "sql-expert"].contains(&word)
                || word.trim_start_matches('-') == "reviewer"
        },
        other_readers: &|| vec!["sql-expert".into()],
        reading_modes: &["review", "ask", "security-audit"],
    };
    request(&command(line), &vocabulary).map(|(request, _)| request)
}

#[test]
fn a_subcommand_is_one_only_if_the_rest_fits_it() {
    let read = |line| subcommand(&command(line), &HARNESSES).unwrap().unwrap();
    assert_eq!(read("delegate check Codex --json"), Subcommand::Status(Some("codex".into())));
    assert_eq!(read("claude list"), Subcommand::List { harness: Some("claude".into()), find: None });
    assert_eq!(read("codex logs --failed"), Subcommand::History(vec!["--failed".into(), "codex".into()]));
    assert_eq!(
        read("delegate apply a12"),
        Subcommand::Changes { action: Action::Apply, id: "a12".into(), script: None }
    );
    for line in ["delegate list codex --find=sql", "codex list --find sql", "codex list sql"] {
        assert_eq!(read(line), Subcommand::List { harness: Some("codex".into()), find: Some("sql".into()) }, "{line}");
    }
    let script = Some("npm test".into());
    assert_eq!(
        read("delegate verify a1 --verify='npm test'"),
        Subcommand::Changes { action: Action::Verify, id: "a1".into(), script }
    );
    assert_eq!(
        read("delegate list --find=slow queries"),
        Subcommand::List { harness: None, find: Some("slow queries".into()) }
    );
}

#[test]
fn a_subcommand_with_wrong_arguments_is_no_task() {
    for text in [
        "discard all",
        "diff a1 a2",
        "apply w1234abcd --force",
        "worktree list",
        "stop all",
        "history --limit 2",
        "history claude 5",
        "config show",
        "discard fan_0123456789abcdef",
        "undo the last one",
        "Apply it",
        "status claude codex",
        "status codex --verbose",
        "history --since 2d",
        "history failed runs",
        "help flags",
    ] {
        let refusal = subcommand(&command(&format!("delegate {text}")), &HARNESSES).unwrap_err();
        assert!(refusal.message.contains("is no subcommand"), "{text}");
    }
}

#[test]
fn a_misspelt_subcommand_is_no_task() {
    for (text, meant) in
        [("prun 30d", "prune"), ("purne 2w --yes", "prune"), ("stauts", "status"), ("histroy 5", "history")]
    {
        let refusal = typed(&format!("delegate {text}")).unwrap_err();
        assert!(refusal.message.starts_with(&format!("Did you mean /delegate {meant}?")), "{}", refusal.message);
    }
    assert!(typed("delegate updates 3 tests that fail").is_ok());
}

#[test]
fn a_run_a_harness_or_a_model_that_is_meant_and_not_understood_is_no_task() {
    for (line, hint) in [
        ("delegate revert that", "name it"),
        ("claude merge it, please", "name it"),
        ("delegate stop it", "name it"),
        ("claude haiku explain the retry logic", "--model=haiku"),
        ("delegate ask opus why this is slow", "--model=opus"),
        ("delegate please ask codex why this is slow", "/delegate codex ask"),
        ("claude @agent-sql-expert look at this", "the agent sql-expert"),
        ("claude use sql-expert to look at this", "the agent sql-expert"),
        ("delegate claude discard all", "A subcommand comes first"),
        ("delegate codex history --failed", "A subcommand comes first"),
        ("claude @sql-expert check the last commit", "the agent sql-expert"),
        ("claude Sql-expert: check the last commit", "the agent sql-expert"),
        ("claude implement the 5\" layout --worktree --verify=\"npm test\"", "never closed"),
        ("delegate rerun last", "name it"),
        ("delegate continue", "name it"),
        ("delegate ask codex why the login fails", "/delegate codex ask"),
        ("claude opus review the login", "--model=opus"),
        ("codex gpt-5 ask why", "--model=gpt-5"),
    ] {
        let refusal = typed(line).unwrap_err();
        assert!(refusal.message.contains(hint), "{line}: {}", refusal.message);
    }
    for line in [
        "delegate revert the retry loop",
        "delegate implement revert my changes",
        "delegate continue --resume=a1",
        "delegate claude prune imports",
        "delegate claude rerun 3 failing tests",
        "claude --scope=src/legacy remove it",
        "delegate review codex adapter errors",
        "delegate max retries should be 3",
    ] {
        assert!(typed(line).is_ok(), "{line}");
    }
}

#[cfg(unix)]
#[test]
fn a_path_may_be_dragged_in() {
    let RunRequest { task, scope, add_dirs, .. } =
        typed(r"codex fix typos --scope=/p/my\ guide\ \(2\).md --add-dir=~/My\ Project now").unwrap();
    assert_eq!((task.as_str(), scope.as_deref()), ("fix typos now", Some("/p/my guide (2).md")));
    assert_eq!(add_dirs.unwrap(), ["~/My Project"]);
}

#[test]
fn switches_count_around_the_task() {
    for line in [
        "delegate --background claude,x review --worktree a --json b",
        "delegate claude,x review a --json b --worktree --background",
    ] {
        let RunRequest { task, harness, background, worktree, .. } = typed(line).unwrap();
        assert_eq!(
            (task.as_str(), harness.as_deref(), background, worktree),
            ("a --json b", Some("claude,x"), Some(true), Some(true))
        );
    }
}

#[test]
fn json_is_asked_for_only_outside_the_task() {
    let vocabulary = Vocabulary {
        has_hosts: false,
        harnesses: &HARNESSES,
        modes: &[],
        is_mode: &|word| word == "ask",
        reading_modes: &[],
        other_readers: &Vec::new,
    };
    for (line, expected) in [
        ("delegate codex ask --verify='npm test' --json why", true),
        ("delegate ask why --json --worktree", true),
        ("delegate ask --budget=lots why --json", true),
        ("delegate status --json codex", true),
        ("delegate explain the --json flag", false),
        ("delegate ask about `x --json`", false),
    ] {
        assert_eq!(asks_for_json(&command(line), &vocabulary), expected, "{line}");
    }
}

#[test]
fn words_and_flags_are_taken_wherever_they_stand() {
    let expected = RunRequest {
        task: "the auth flow".into(),
        harness: Some("codex".into()),
        mode: Some("review".into()),
        scope: Some("src/a b".into()),
        max_budget_usd: Some(0.5),
        allow_dangerous: Some(true),
        ..RunRequest::default()
    };
    for line in [
        "delegate codex review the auth flow --scope='src/a b' --budget=0.5 --allow-dangerous",
        "codex --allow-dangerous=true review the --budget=$0.50 auth --scope=\"src/a b\" flow",
        "delegate --harness=codex --mode=review --scope=“src/a b” --budget=.5 --allow-dangerous the auth flow",
    ] {
        assert_eq!(typed(line).as_ref(), Ok(&expected), "{line}");
    }
}

#[test]
fn long_dashes_and_capitals_are_read_as_meant() {
    assert_eq!(
        typed("codex —mode=review –budget=1 the auth —worktree"),
        typed("codex --mode=review --budget=1 the auth --worktree")
    );
    assert_eq!(typed("codex Review the auth"), typed("codex review Review the auth"));
    assert_eq!(typed("delegate code review it"), typed("delegate review code review it"));
    assert_eq!(typed("codex Review"), typed("codex review"));
    assert_eq!(
        subcommand(&command("delegate Undo A1"), &HARNESSES),
        subcommand(&command("delegate undo a1"), &HARNESSES)
    );
    for line in ["codex fix it --verify=make", "codex fix it --verify=make --worktree", "codex --verify=./check fix it"]
    {
        assert_eq!(typed(line).unwrap().task, "fix it");
    }
}

#[test]
fn prose_survives_as_typed() {
    for task in [
        "don't touch #12,  or C:\\dir\n\n  - keep this",
        "why does `pi --model=x` fail, and \"--budget=3\"?",
        "```\nrun --resume\n``` what is --force=yes for, in a--mode=b? 5\" disks",
        "check the login flow",
        "list the routes",
        "rerun the failing tests",
        "apply the patch",
        "discard all dead code",
        "document the --models flag",
        "history of the --background flag, please",
        "All tests fail",
        "Implement what codex did",
        "add support for --force",
        "add support for --dry-run",
        "give it a --read-only flag",
        "set timeout=30 and --max-old-space-size=4096 in the script",
        "one thing —scope creep— is left",
        "print the a4 pages twice",
        "preview the page",
        "verify the login flow",
        "use COPY --from=build in the image, and pass --title",
        "Claude: fix the login",
        "- fix this\n- and that",
        "修复登录",
    ] {
        assert_eq!(typed(&format!("delegate {task}")), Ok(RunRequest { task: task.into(), ..Default::default() }));
    }
}

#[test]
fn after_a_mode_an_id_of_something_else_is_part_of_the_task() {
    for task in ["delete column a1 from the sheet", "01a2ac9c-3ccc-7c12-bc8d-4d41e2ad4e7f is the failing request"] {
        assert_eq!(typed(&format!("delegate implement {task}")).unwrap().task, task);
    }
}

#[test]
fn after_a_runs_id_all_but_the_flags_is_the_message() {
    let request = typed("delegate A1, review codex's work --from=a2 --background").unwrap();
    let (task, session_id, from) = ("review codex's work".into(), Some("a1".into()), Some("a2".into()));
    assert_eq!(request, RunRequest { task, session_id, from, background: Some(true), ..RunRequest::default() });
    assert_eq!(typed("delegate claude:opus,codex ask hi").unwrap().harness.unwrap(), "claude:opus,codex");
}

#[test]
fn another_tools_agent_is_named_as_it_is_listed_and_a_verb_stays_in_the_task() {
    let read = |line| typed(line).map(|request| (request.mode.unwrap(), request.task)).unwrap();
    assert_eq!(read("claude sql-expert tune it"), ("sql-expert".into(), "tune it".into()));
    assert_eq!(read("claude Debugger Pro find it"), ("Debugger Pro".into(), "find it".into()));
    assert_eq!(read("claude debug the login"), ("debug".into(), "debug the login".into()));
    assert_eq!(read("claude code review it").0, "review");
}

#[test]
fn slips_are_refused_with_the_remedy() {
    for (line, remedy) in [
        ("delegate", "Usage:"),
        ("claude reveiw", "\"reveiw\" is not a mode"),
        ("claude reveiw the auth", "Did you mean the mode review?"),
        ("claude sql-expret tune it", "Did you mean the mode sql-expert?"),
        ("claude aks why", "Did you mean the mode ask?"),
        ("claude security audit the login", "Did you mean the mode security-audit?"),
        ("claude read only: why", "read-only mode"),
        ("delegate merge a1", "names a run"),
        ("delegate aply a1", "names a run"),
        ("delegate continue a1 with the tests", "names a run"),
        ("delegate a1", "Say what to tell a1"),
        ("delegate a1 apply", "Did you mean /delegate apply a1?"),
        ("delegate a1 go on --read-only", "is not a flag"),
        ("claude implement add retries --reviewer codex", "Did you mean --reviewer=<value>?"),
        ("delegate --reviewer codex add retries", "Did you mean --reviewer=<value>?"),
        ("codex review --from a1", "Did you mean --from=<value>?"),
        ("delegate ask A1, why", "names a run"),
        ("delegate claude@opus ask hi", "is not a harness"),
        ("delegate claude+codex ask hi", "is not a harness"),
        ("delegate claude, codex review", "several are one word"),
        ("delegate claude and codex review it", "several are one word"),
        ("delegate review codex", "The harness comes first"),
        ("delegate All review", "The harness comes first"),
        ("delegate fix it --verify=cat a.txt", "--verify=\"cat a.txt\""),
        ("delegate --verify=npm test fix it", "--verify=\"npm test\""),
        ("delegate fix it --verify=./check unit", "in quotes"),
        ("delegate --verify=./gradlew test fix it", "--verify=\"./gradlew test\""),
        ("delegate fix it —mode review", "Did you mean --mode=<value>?"),
        ("claude ask why does run.sh --mode=implement fail", "two modes"),
        ("claude fix it --worktree and run the tests", "only before the task or after it"),
        ("delegate fix it --mod review", "Did you mean --mode=<value>?"),
        ("delegate fix it mode=review", "Did you mean --mode?"),
        ("delegate fix —budget 1 it", "Did you mean --budget=<value>?"),
        ("delegate fix it --budgt $1", "Did you mean --budget=<value>?"),
        ("delegate fix it --max-cost 1", "is not a flag"),
        ("delegate fix it --max-budget=1 now", "is not a flag"),
        ("delegate fix it --read-only please", "is not a flag"),
        ("delegate --readonly explain it", "is not a flag"),
        ("delegate explain it --read-only --colour", "is not a flag"),
        ("delegate explain it —dry-run", "is not a flag"),
        ("delegate explain it --permission readonly", "is not a flag"),
        ("delegate explain --buget=1 it", "Did you mean --budget?"),
        ("delegate fix it -worktree", "Did you mean --worktree?"),
        ("delegate --Mode=review fix it", "Did you mean --mode?"),
        ("delegate mode=review fix it", "Did you mean --mode?"),
        ("delegate --mode=review --mode=implement it", "one mode"),
        ("delegate ask --budget 5 why", "--budget=<value>"),
        ("delegate ask --budget=lots why", "as in 0.50"),
        ("delegate ask --scope='src why", "never closed"),
        ("delegate ask what is \"x --verify=make", "\" before --verify is never closed"),
        (r#"delegate ask why --verify="grep \"x y\" a""#, "other kind of quote"),
        ("delegate clade review", "Did you mean claude?"),
        ("delegate fix the login --worktre", "Did you mean --worktree?"),
        ("delegate ask --buget=1 why", "Did you mean --budget?"),
        ("claude --harness=codex ask why", "/delegate codex"),
    ] {
        assert!(typed(line).unwrap_err().message.contains(remedy), "{line}");
    }
}

proptest::proptest! {
    #![proptest_config(crate::testing::seeded())]
    #[test]
    fn text_without_our_flags_is_never_changed(text in "(--|mode|x|=|\"|'|`|é| |\n){0,20}") {
        let prose = take_flags(&text, &mut Flags::default());
        assert!(text.contains("--mode") || prose == Ok(text));
    }
}
