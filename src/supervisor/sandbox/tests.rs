use super::*;

fn workspace_rules(root: &Path) -> Rules {
    let mut rules = Rules::everywhere(Access::ReadOnly);
    rules.set([root.join("work")], Access::Writable);
    rules.set(["work/.git/hooks", "home/settings"].map(|name| root.join(name)), Access::Guarded);
    rules
}

#[test]
fn the_seatbelt_profile_denies_all_writes_and_then_follows_the_rules() {
    let sandbox =
        Sandbox { mechanism: Mechanism::Seatbelt, rules: workspace_rules(Path::new("/a \")")), temporary: None };
    let profile = r#"(version 1)
(allow default)
(deny file-write* (subpath (param "P0")))
(allow file-write* (subpath (param "P1")))
(deny file-write* (subpath (param "P2")))
(deny file-write-unlink (literal (param "P3")))
(deny file-write-unlink (literal (param "P4")))
(allow file-write* (regex #"^/dev/(null|zero|tty|ptmx|ttys[0-9]+|fd/[0-9]+|dtracehelper)$"))"#;
    let paths = ["P0=/", "P1=/a \")/work", "P2=/a \")/work/.git/hooks", "P3=/a \")/work", "P4=/a \")/work/.git"];
    let parameters = paths.into_iter().flat_map(|path| ["-D", path]);
    let expected: Vec<_> =
        ["/usr/bin/sandbox-exec"].into_iter().chain(parameters).chain(["-p", profile, "--"]).collect();
    assert_eq!(sandbox.launcher(), expected);
}
