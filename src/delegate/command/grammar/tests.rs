use super::*;

const HARNESSES: [&str; 2] = ["claude", "codex"];

fn command(line: &str) -> TypedCommand {
    let (name, text) = line.split_once(' ').unwrap_or((line, ""));
    TypedCommand { name: name.into(), text: text.into() }
}

fn typed(line: &str) -> Result<DelegateRequest, Refusal> {
    assert_eq!(subcommand(&command(line), &HARNESSES), Ok(None), "{line}");
    let vocabulary = Vocabulary { harnesses: &HARNESSES, is_mode: &|word| ["review", "ask"].contains(&word) };
    order(&command(line), &vocabulary).map(|order| order.request)
}

#[test]
fn a_subcommand_is_one_only_if_the_rest_fits_it() {
    let read = |line| subcommand(&command(line), &HARNESSES).unwrap().unwrap();
    assert_eq!(read("delegate check Codex --json"), Subcommand::Status(Some("codex".into())));
    assert_eq!(read("claude list"), Subcommand::List(Some("claude".into())));
    assert_eq!(read("codex logs --failed"), Subcommand::History(vec!["--failed".into(), "codex".into()]));
    assert_eq!(read("delegate apply a12"), Subcommand::Worktree(Action::Apply, "a12".into()));
}

#[test]
fn a_subcommand_with_wrong_arguments_is_no_task() {
    for text in [
        "discard all",
        "diff a1 a2",
        "apply w1234abcd --force",
        "worktree list",
        "stop a1",
        "history --limit 2",
        "history claude 5",
        "config show",
    ] {
        let refusal = subcommand(&command(&format!("delegate {text}")), &HARNESSES).unwrap_err();
        assert!(refusal.message.contains("is no subcommand"), "{text}");
    }
}

#[test]
fn switches_count_around_the_task() {
    for line in [
        "delegate --background claude,x review --worktree a --json b",
        "delegate claude,x review a --json b --worktree --background",
    ] {
        let DelegateRequest { task, harness, background, worktree, .. } = typed(line).unwrap();
        assert_eq!(
            (task.as_str(), harness.as_deref(), background, worktree),
            ("a --json b", Some("claude,x"), Some(true), Some(true))
        );
    }
}

#[test]
fn json_is_asked_for_only_outside_the_task() {
    let vocabulary = Vocabulary { harnesses: &HARNESSES, is_mode: &|word| word == "ask" };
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
    let expected = DelegateRequest {
        task: "the auth flow".into(),
        harness: Some("codex".into()),
        mode: Some("review".into()),
        scope: Some("src/a b".into()),
        max_budget_usd: Some(0.5),
        allow_dangerous: Some(true),
        ..DelegateRequest::default()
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
        "code review of the --models flag",
        "history of the --background flag, please",
        "All tests fail",
        "Review what codex did",
        "修复登录",
    ] {
        assert_eq!(typed(&format!("delegate {task}")), Ok(DelegateRequest { task: task.into(), ..Default::default() }));
    }
}

#[test]
fn slips_are_refused_with_the_remedy() {
    for (line, remedy) in [
        ("delegate", "Usage:"),
        ("claude reveiw", "\"reveiw\" is not a mode"),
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
