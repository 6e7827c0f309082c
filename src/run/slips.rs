//! A slip never widens. This decides which unknown names can be passed over, wherever a person or a model writes one:
//! as a flag, a tool's parameter, or a key of a template or an agent file.

use super::{Permission, text};

/// A name with a word that starts like one of these is probably meant to hold a run back.
const LIMITING_STEMS: [&str; 30] = [
    "readonly", "write", "writ", "edit", "tool", "permi", "sandbox", "allow", "disallow", "deny", "denied", "forbid",
    "block", "restrict", "approv", "isolat", "worktree", "dryrun", "verif", "budget", "cost", "spend", "limit",
    "timeout", "deadline", "agent", "subagent", "access", "network", "shell",
];
/// The same for words that are too short to be a stem.
const LIMITING_WORDS: [&str; 19] = [
    "read",
    "ro",
    "dry",
    "safe",
    "plan",
    "mode",
    "tier",
    "role",
    "max",
    "cap",
    "usd",
    "check",
    "test",
    "cwd",
    "dir",
    "directory",
    "folder",
    "bash",
    "copy",
];
const READING_TOOLS: [&str; 5] = ["read", "grep", "glob", "find", "ls"];
const WRITING_TOOLS: [&str; 2] = ["edit", "write"];

/// Only its letters and digits, in lower case, so that `max-budget_USD` is `maxbudgetusd`.
pub fn plain(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// The one of `known` that `name` is a misspelling of.
pub fn meant<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = plain(name);
    let distances = known.into_iter().map(|known| (strsim::damerau_levenshtein(&name, &plain(known)), known));
    distances.filter(|(distance, known)| *distance <= if known.len() < 7 { 1 } else { 2 }).min().map(|(_, known)| known)
}

/// Whether a run could do more than was meant if this unknown name were ignored.
pub fn may_limit(name: &str) -> bool {
    let mut spaced = String::new();
    for (previous, c) in std::iter::once(' ').chain(name.chars()).zip(name.chars()) {
        spaced.extend((previous.is_lowercase() && c.is_uppercase()).then_some(' '));
        spaced.push(c);
    }
    let words = spaced.split(|c: char| !c.is_alphanumeric()).map(str::to_lowercase).chain([plain(name)]);
    let is_limiting = |word: &str| {
        LIMITING_WORDS.contains(&word) || LIMITING_STEMS.iter().any(|stem| word.starts_with(stem) && word != "editor")
    };
    words.into_iter().any(|word| is_limiting(&word)) || meant(name, ["readonly", "permission", "sandbox"]).is_some()
}

/// One of our own three names for a tier. The error completes a sentence.
pub fn own_tier(word: &str) -> Result<Permission, String> {
    let tiers = [Permission::Readonly, Permission::Edit, Permission::Danger];
    let named = tiers.into_iter().find(|tier| tier.to_string() == plain(word));
    named.ok_or_else(|| format!("{word:?} is not a permission; use readonly, edit or danger"))
}

/// The plain spellings of all keys that can hold an agent back.
const LIMITS: &str = "tools allowedtools disallowedtools excludetools permission permissionmode sandbox sandboxmode readonly \
    maxturns maxbudgetusd timeout isolation";

pub fn is_limit(key: &str) -> bool {
    LIMITS.split_whitespace().any(|limit| limit == plain(key))
}

/// As in `permission = readonly` or `tools Read, Grep`, which lack their colon, and not as in `tools and scripts`.
pub fn starts_with_a_limit(line: &str) -> bool {
    let (name, value) = line.split_at(line.find([' ', '=']).unwrap_or(line.len()));
    let mut words = value.split_whitespace();
    let (first, second) = (words.next().unwrap_or_default(), words.next());
    let is_a_value =
        second.is_none() || first.starts_with(|c: char| "=[".contains(c) || c.is_uppercase()) || first.ends_with(',');
    line.starts_with(char::is_lowercase) && is_limit(name) && is_a_value
}

/// The tier that a value of `permission`, `permissionMode` or `sandbox` names in our words or another tool's.
pub fn tier_named(word: &str) -> Option<Permission> {
    match plain(word).as_str() {
        "readonly" => Some(Permission::Readonly),
        "edit" | "acceptedits" => Some(Permission::Edit),
        "danger" | "bypasspermissions" | "dangerfullaccess" => Some(Permission::Danger),
        _ => None,
    }
}

/// As [`tier_named`], for the keys of other tools, whose further values are known. The error is a warning.
pub fn foreign_tier(word: &str) -> Result<Permission, String> {
    match plain(word).as_str() {
        "plan" => Ok(Permission::Readonly),
        "dontask" | "auto" | "manual" | "workspacewrite" => Ok(Permission::Edit),
        _ => tier_named(word).ok_or_else(|| format!("{:?} is no known value", text::one_line(word, 60))),
    }
}

/// The widest tier that another tool's way of limiting an agent leaves, or `None` if `key` is no such way.
/// A list of tools is not enforced as such, so the run gets a tier that lies inside it.
pub fn ceiling(key: &str, values: &[String]) -> Option<Result<Permission, String>> {
    let names: Vec<_> = tool_names(&values.join(",").to_lowercase(), &[',', ' ', ':', '{', '}', '\n', '"']);
    let has = |tools: &[&str]| names.iter().any(|name| tools.contains(&name.as_str()));
    Some(Ok(match plain(key).as_str() {
        // In a map of switches, a name may be one that is turned off.
        "tools" | "allowedtools" if has(&["false"]) => Permission::Readonly,
        "tools" | "allowedtools" if has_every_tool(values) => Permission::Danger,
        "tools" | "allowedtools" if has(&WRITING_TOOLS) && has(&["bash"]) => Permission::Edit,
        "tools" | "allowedtools" => Permission::Readonly,
        "disallowedtools"
            if names.iter().any(|name| READING_TOOLS.contains(&name.split('(').next().unwrap_or_default())) =>
        {
            return Some(Err(format!(
                "`{key}` forbids reading, which no tier does. Put that rule in the harness's own settings"
            )));
        }
        "disallowedtools" if names.iter().all(String::is_empty) => Permission::Danger,
        "readonly" if has(&["false", "no"]) => Permission::Danger,
        "disallowedtools" | "readonly" => Permission::Readonly,
        "sandboxmode" => foreign_tier(&values.concat()).unwrap_or(Permission::Readonly),
        _ => return None,
    }))
}

/// `mcp:*` and `all read-only tools` stand for some tools only.
pub fn has_every_tool(values: &[String]) -> bool {
    tool_names(&values.join(",").to_lowercase(), &[',', '{', '}', '\n']).iter().any(|item| {
        let name = item.split(':').next().unwrap_or_default().trim_matches([' ', '"', '\'']);
        ["*", "all", "all tools"].contains(&name)
    })
}

/// Splits at `separators`, but not inside a rule such as `Bash(git * main)`.
pub fn tool_names(list: &str, separators: &[char]) -> Vec<String> {
    let mut depth = 0;
    let separates = |c| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        depth <= 0 && separators.contains(&c)
    };
    list.split(separates).map(String::from).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_wildcard_for_every_tool_lifts_the_ceiling() {
        let of = |list: &str| ceiling("tools", &[list.into()]).unwrap().unwrap();
        for list in ["*", "All tools", r#"{"*": true}"#, "Read, *"] {
            assert_eq!(of(list), Permission::Danger, "{list}");
        }
        for list in ["Read, Grep, mcp:*", "github:all", "all read-only tools", "Read, Bash(git diff:*)"] {
            assert_eq!(of(list), Permission::Readonly, "{list}");
        }
    }

    #[test]
    fn names_that_could_hold_a_run_back_are_told_from_harmless_ones() {
        let limiting = "readOnly read_only READ-ONLY raedonly tools allowed_tools disallowedTools agent subagent_type verify \
            sandbox permissions isolation dryRun dry-run maxTurns max_cost budget cwd workingDirectory allowEdits noWrite mode";
        let harmless = "description title name label color colour author tags version reason priority model argument-hint \
            editor thinking readme category run_in_background";
        assert_eq!(limiting.split(' ').find(|name| !may_limit(name)), None);
        assert_eq!(harmless.split(' ').find(|name| may_limit(name)), None);
    }
}
