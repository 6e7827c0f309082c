//! The `.cmd` files through which npm starts a package's program on Windows.
//!
//! cmd.exe cannot pass on a line feed or more than 8,191 characters, and a harness's flags hold whole JSON documents.
//! So we start what the launcher would. Any other batch file is left to cmd.exe, with the standard library's quoting.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::store::files;

const LAUNCHER_BYTES: usize = 16_000;
const INTERPRETER: &str = "\"%_prog%\"";
/// Starts a quoted path that is relative to the launcher's folder.
const TARGET: &str = "\"%dp0%\\";

/// The program that `launcher` starts, and the arguments that it puts first. `None` if it is not one of npm's.
pub fn target_of(
    launcher: &Path,
    find_program: impl FnOnce(&str) -> Option<PathBuf>,
) -> Option<(PathBuf, Vec<OsString>)> {
    launcher.extension().filter(|extension| extension.eq_ignore_ascii_case("cmd"))?;
    // `@SET` gives the program a variable, which it would otherwise lack.
    let text = files::read_whole_text(launcher, LAUNCHER_BYTES).ok().filter(|text| !text.contains("@SET "))?;
    let (start, target) = text.trim_end().lines().last()?.strip_suffix("%*")?.trim_end().rsplit_once(TARGET)?;
    let folder = launcher.parent()?;
    let target = folder.join(target.strip_suffix('"')?.split('\\').collect::<PathBuf>());
    if start.is_empty() {
        return Some((target, Vec::new()));
    }
    let (_, flags) = start.split_once(INTERPRETER)?;
    let name = text.lines().rev().find_map(|line| line.trim().strip_prefix("SET \"_prog=")?.strip_suffix('"'))?;
    let beside = Some(folder.join(format!("{name}.exe"))).filter(|path| path.is_file());
    let args = flags.split_whitespace().map(OsString::from).chain([target.into()]).collect();
    Some((beside.or_else(|| find_program(name))?, args))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As npm 11's cmd-shim writes them.
    const HEAD: &str = "@ECHO off\nGOTO start\n:find_dp0\nSET dp0=%~dp0\nEXIT /b\n:start\nSETLOCAL\nCALL :find_dp0\n";
    const OF_A_BINARY: &str = "\"%dp0%\\node_modules\\a b\\claude.exe\"   %*\n";
    const OF_A_SCRIPT: &str = r#"
IF EXIST "%dp0%\node.exe" (
  SET "_prog=%dp0%\node.exe"
) ELSE (
  SET "_prog=node"
  SET PATHEXT=%PATHEXT:;.JS;=;%
)

endLocal & goto #_undefined_# 2>NUL || title %COMSPEC% & "%_prog%" --no-warnings "%dp0%\node_modules\codex.js" %*
"#;

    fn seen(folder: &Path, name: &str, rest: &str) -> Option<(PathBuf, Vec<OsString>)> {
        std::fs::write(folder.join(name), format!("{HEAD}{rest}").replace('\n', "\r\n")).unwrap();
        target_of(&folder.join(name), |name| Some(Path::new("on-path").join(name)))
    }

    #[test]
    fn a_launcher_gives_its_binary_or_its_script_and_the_nearest_interpreter() {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path();
        let modules = folder.join("node_modules");
        assert_eq!(seen(folder, "claude.CMD", OF_A_BINARY), Some((modules.join("a b/claude.exe"), vec![])));
        let args = vec!["--no-warnings".into(), modules.join("codex.js").into()];
        assert_eq!(seen(folder, "codex.cmd", OF_A_SCRIPT), Some(("on-path/node".into(), args.clone())));
        std::fs::write(folder.join("node.exe"), "").unwrap();
        assert_eq!(seen(folder, "codex.cmd", OF_A_SCRIPT), Some((folder.join("node.exe"), args)));
    }

    #[test]
    fn other_files_are_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        assert_eq!(seen(folder.path(), "a.exe", OF_A_BINARY), None);
        for rest in ["echo %*\n", &format!("@SET A=b\n{OF_A_SCRIPT}"), &format!("call {OF_A_BINARY}"), ""] {
            assert_eq!(seen(folder.path(), "a.cmd", rest), None, "{rest}");
        }
    }
}
