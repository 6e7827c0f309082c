//! With `autoDelegateHints`: a line for the model, after a message of the user's that reads like a request to delegate.

use crate::harness::Registry;
use crate::store::Home;
use crate::store::settings::SettingsFile;

/// How a message starts, and the mode that this suggests.
const OPENINGS: [(&str, &str); 7] = [
    ("review", "review"),
    ("plan", "plan"),
    ("audit", "security-audit"),
    ("security audit", "security-audit"),
    ("document", "docs"),
    ("implement", "implement"),
    ("write tests", "implement"),
];

/// The user's text, unchanged, with the hint after it.
pub fn hint(home: &Home, message: &str) -> Option<String> {
    let settings = SettingsFile::load(&home.settings()).ok()?.settings();
    hinted(&Registry { settings: &settings, env: &Default::default(), home }, message)
}

fn hinted(registry: &Registry, message: &str) -> Option<String> {
    if !registry.settings.auto_delegate_hints || message.starts_with(['/', '!']) {
        return None;
    }
    let lower = message.to_lowercase();
    let words: Vec<_> =
        lower.split_whitespace().map(|word| word.trim_matches(|c: char| c != '@' && !c.is_alphanumeric())).collect();
    let names = registry.names();
    let is_chosen = |place: &usize| {
        let before = &words[..*place];
        words[*place].starts_with('@')
            || before.contains(&"delegate")
            || before.last().is_some_and(|word| ["with", "via", "using"].contains(word))
    };
    let harness = (0..words.len())
        .filter(is_chosen)
        .map(|place| words[place].trim_start_matches('@'))
        .find(|word| names.contains(word));
    let opens_with = |opening: &str| words.starts_with(&opening.split(' ').collect::<Vec<_>>());
    let mode = OPENINGS.iter().find(|(opening, _)| opens_with(opening)).map(|(_, mode)| *mode);
    let choices = [harness.map(|name| format!("harness {name:?}")), mode.map(|name| format!("mode {name:?}"))];
    let choices = choices.into_iter().flatten().reduce(|first, second| format!("{first} and {second}"))?;
    Some(format!("{message}\n\n(Hint: the delegate tool suits this, with {choices}.)"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::settings::Settings;

    #[test]
    fn a_hint_passes_on_the_choice_and_keeps_the_message() {
        let mut settings = Settings::default();
        settings.auto_delegate_hints = true;
        let registry = Registry { settings: &settings, env: &Default::default(), home: &Home::new("/".into()) };
        let choices =
            |message: &str| Some(hinted(&registry, message)?.strip_prefix(message)?.split_once("with ")?.1.to_owned());
        assert_eq!(choices("Review this, @Codex!").as_deref(), Some("harness \"codex\" and mode \"review\".)"));
        assert_eq!(choices("please delegate that to amp").as_deref(), Some("harness \"amp\".)"));
        assert_eq!(choices("fix it using opencode.").as_deref(), Some("harness \"opencode\".)"));
        assert_eq!(["planets and codex", "mail me@codex", "/review it"].map(choices), [None, None, None]);
    }
}
