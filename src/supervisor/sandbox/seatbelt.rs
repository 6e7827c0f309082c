//! Seatbelt, on macOS: a profile that allows all but writing. The last of its rules that matches counts.

use std::ffi::OsString;

use super::rules::{Access, Rules};

pub const PROGRAM: &str = "/usr/bin/sandbox-exec";
const DEVICES: &str = r#"(allow file-write* (regex #"^/dev/(null|zero|tty|ptmx|ttys[0-9]+|fd/[0-9]+|dtracehelper)$"))"#;

/// Paths travel as parameters, so no character in one can change the profile.
pub fn args(rules: &Rules) -> Vec<OsString> {
    let by_access = rules.iter().map(|(path, access)| match access {
        Access::Writable => (path, "allow file-write*", "subpath"),
        Access::ReadOnly | Access::Guarded => (path, "deny file-write*", "subpath"),
    });
    let unmovable = rules.unmovable().into_iter().map(|folder| (folder, "deny file-write-unlink", "literal"));
    let (mut profile, mut args) = (String::from("(version 1)\n(allow default)\n"), Vec::new());
    for (place, (path, rule, filter)) in by_access.chain(unmovable).enumerate() {
        profile += &format!("({rule} ({filter} (param \"P{place}\")))\n");
        args.extend(["-D".into(), [format!("P{place}=").as_ref(), path.as_os_str()].into_iter().collect()]);
    }
    args.extend(["-p".into(), (profile + DEVICES).into()]);
    args
}
