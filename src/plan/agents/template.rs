//! One template file: a mode's tier, defaults and instructions.

use super::definition::{Access, AgentDef};
use super::keys::{self, Read};
use crate::run::{Permission, slips, text};
use crate::store::front_matter::{self, Field};

/// A misspelling of one of these is an error, since ignoring it would lift a limit.
const LIMITING_KEYS: [&str; 8] =
    ["permission", "sandbox", "tools", "maxBudgetUsd", "timeout", "verify", "rounds", "reviewer"];
/// No CLI has a mode of such a name, so it is a try at `readonly`.
const MEANT_AS_READONLY: [&str; 6] = ["ro", "none", "view", "safe", "review", "nowrite"];

/// The error and each of the warnings start with their line.
pub fn parse(file: &str) -> Result<AgentDef, String> {
    let document = front_matter::parse(&text::clean(file), is_ceiling)
        .ok_or("line 1: it needs front matter between two `---` lines")?;
    let mut template = AgentDef { instructions: document.body, ..AgentDef::default() };
    for field in &document.fields {
        let warning = set(&mut template, field).map_err(|fault| format!("line {}: {fault}", field.line))?;
        template.warnings.extend(warning.map(|warning| format!("line {}: {warning}", field.line)));
    }
    template.access = access(&document.fields, &mut template.warnings);
    keep_below_ceilings(&mut template, &document.fields)?;
    if template.name.is_empty() { Err("line 1: it has no `name`".into()) } else { Ok(template) }
}

/// Whether `key` is one of other tools' ways of limiting an agent.
fn is_ceiling(key: &str) -> bool {
    slips::ceiling(key, &[]).is_some()
}

/// Applies other tools' ways of limiting an agent, such as `tools`.
fn keep_below_ceilings(template: &mut AgentDef, fields: &[Field]) -> Result<(), String> {
    for field in fields {
        let (key, line) = (field.key.as_deref().unwrap_or_default(), field.line);
        let Some(ceiling) = slips::ceiling(key, &field.items(field.word())) else { continue };
        let ceiling = ceiling.map_err(|fault| format!("line {line}: {fault}"))?;
        let is_wider = match template.access {
            Access::Tier(tier) => tier > ceiling,
            Access::Own | Access::Native(_) => ceiling == Permission::Readonly,
        };
        if is_wider {
            template.access = Access::Tier(ceiling);
            template.warnings.push(format!(
                "line {line}: `{key}` makes the mode {ceiling}; write `permission: {ceiling}` to say so"
            ));
        }
    }
    Ok(())
}

/// Gives a warning for what can be left out safely, and an error for what cannot.
fn set(template: &mut AgentDef, field: &Field) -> Result<Option<String>, String> {
    let (key, word, written) = (field.plain_key(), field.word(), keys::as_written(field));
    match key.as_str() {
        _ if field.key.is_none() => {
            return Err(format!("{:?} is not `key: value`", text::one_line(field.text(), 60)));
        }
        "permission" | "permissionmode" | "sandbox" if word.is_empty() || word.starts_with('-') => {
            return Err(format!("`{written}` needs a value: readonly, edit or danger"));
        }
        "permission" if is_misspelt_tier(word) => {
            return Err(format!("{:?} is not a permission; write readonly, edit or danger", text::one_line(word, 60)));
        }
        "permission" | "permissionmode" | "sandbox" | "harness" => {}
        _ if is_ceiling(&key) => {}
        "name" => template.name = text::one_line(word, 100),
        _ => match keys::read(template, field)? {
            Read::Taken => {}
            Read::Adjusted { fault, outcome } => return Ok(Some(format!("{fault}, and {outcome}"))),
            Read::Unknown => {
                keys::check_unknown(&written, LIMITING_KEYS)?;
                return Ok(Some(format!("`{written}` is no key, and was ignored")));
            }
        },
    }
    Ok(None)
}

/// Any other unknown word is passed to the CLI as a mode of its own, after consent to danger.
fn is_misspelt_tier(word: &str) -> bool {
    let plain = slips::plain(word);
    let is_near = plain.starts_with("read")
        || MEANT_AS_READONLY.contains(&plain.as_str())
        || slips::meant(word, ["readonly", "edit"]).is_some();
    is_near && slips::tier_named(word).is_none()
}

/// Of several values the lowest counts.
fn access(fields: &[Field], warnings: &mut Vec<String>) -> Access {
    let named: Vec<_> = fields.iter().filter(|field| field.is("permission")).map(Field::word).collect();
    if let [only] = named[..] {
        return slips::tier_named(only).map_or_else(|| Access::Native(only.to_owned()), Access::Tier);
    }
    let mut legacy_tier = |field: &Field| {
        slips::foreign_tier(field.word()).unwrap_or_else(|fault| {
            warnings.push(format!("line {}: {fault}, so the mode is read-only", field.line));
            Permission::Readonly
        })
    };
    let lowest = match named.is_empty() {
        true => {
            fields.iter().filter(|field| field.is("permissionmode") || field.is("sandbox")).map(&mut legacy_tier).min()
        }
        false => named.into_iter().map(|word| slips::tier_named(word).unwrap_or(Permission::Readonly)).min(),
    };
    Access::Tier(lowest.unwrap_or(Permission::Edit))
}

/// The mode that a broken file was probably meant to be.
pub fn intended_name(file: &str) -> Option<String> {
    let line = file
        .lines()
        .map(str::trim)
        .find(|line| line.get(..4).is_some_and(|start| start.eq_ignore_ascii_case("name")))?;
    let name = line[4..].split('#').next()?.trim_matches(|c: char| c.is_whitespace() || ":=\"'".contains(c));
    Some(text::one_line(name, 100)).filter(|name| !name.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(lines: &str) -> Result<AgentDef, String> {
        parse(&format!("---\nname: fix\n{lines}\n---\nBody"))
    }

    #[test]
    fn a_file_as_people_save_it_means_the_same() {
        let clean =
            with("description: Fix #12: the login\npermission: readonly\nmaxBudgetUsd: 0.5\nverify: echo \"a\" # b")
                .unwrap();
        assert_eq!(
            (clean.description.as_str(), clean.verify.as_deref()),
            ("Fix #12: the login", Some("echo \"a\" # b"))
        );
        let saved = "\u{feff}\r\n--- \r\nName: \"fix\"\r\n\r\n# why\r\nDescription:  'Fix #12: the login' \r\nPermission: ReadOnly # safe\r\n\
            max-budget-usd: $0.50 # cheap\r\n\tverify : echo \"a\" # b\r\n---\r\n\r\nBody";
        assert_eq!(parse(saved).unwrap(), clean);
    }

    #[test]
    fn yaml_lists_and_long_texts_are_read() {
        let clean = with("description: Fix it\nharnesses: claude, codex\ntools: Read, Edit, Bash").unwrap();
        let long = "description: >\n  Fix\n  it\nharnesses:\n  - claude\n  - codex\ntools:\n- Read\n- Edit\n- Bash";
        assert_eq!(with(long).unwrap(), clean);
        for lines in ["tools:\n  write: false\n  edit: true\n  bash: true", "model:\n  permission: readonly"] {
            assert_eq!(with(lines).unwrap().access, Access::Tier(Permission::Readonly), "{lines}");
        }
    }

    #[test]
    fn of_several_permissions_the_lowest_counts() {
        use Permission::*;
        for (lines, expected) in [
            ("", Edit),
            ("permission: accept-edits # as usual", Edit),
            ("permission: danger_full_access", Danger),
            ("permission: danger\npermission: edit", Edit),
            ("permission: edit\npermission: yolo", Readonly),
            ("permissionMode: dontAsk", Edit),
            ("permissionMode: bypassPermissions\nsandbox: read-only", Readonly),
            ("sandbox: anything", Readonly),
            ("permission: read–only", Readonly),
            ("tools: Read, Grep", Readonly),
            ("tools: Read Edit", Readonly),
            ("permission: danger\nallowed-tools: [read, write, bash]", Edit),
            ("tools: *", Edit),
            ("allowed-tools: Read, Bash(git * main), Bash(a, * ,b)", Readonly),
            ("tools: { edit : false , bash : false }", Readonly),
            ("disallowedTools: Write", Readonly),
            ("readOnly: true", Readonly),
            ("sandbox_mode: read-only", Readonly),
            ("permission: edit\npermissionMode: plan", Edit),
        ] {
            assert_eq!(with(lines).unwrap().access, Access::Tier(expected), "{lines}");
        }
        assert_eq!(with("permission: plan").unwrap().access, Access::Native("plan".into()));
    }

    #[test]
    fn what_could_widen_a_mode_is_an_error_with_its_line_and_the_rest_a_warning() {
        for lines in [
            "permission readonly",
            "permision: readonly",
            "permissions: readonly",
            "* permission level: readonly",
            "permission:",
            "maxBudgetUsd: 1,5",
            "permission: readonyl",
            "permission: read",
            "budget: 1",
            "maxBugdetUsd: 1",
            "verfy: make",
            "timeout: soon",
            "isolation: docker",
            "disallowedTools: Read(.env)",
        ] {
            assert!(with(lines).unwrap_err().starts_with("line 3: "), "{lines}");
        }
        assert_eq!(with("timeout: 5\ncolour: red\nharnesses: all").unwrap().warnings.len(), 3);
        assert_eq!(
            ["5", "90s", "5 min"].map(|time| with(&format!("timeout: {time}")).unwrap().timeout_sec),
            [10.0, 90.0, 300.0].map(Some)
        );
        assert_eq!(intended_name("---\n Name = \"review\"\nBody").as_deref(), Some("review"));
    }
}
