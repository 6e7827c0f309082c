//! The words that mean something to `/delegate`.

use crate::plan::targets::harness_list;

pub const SUBCOMMANDS: [(&str, &str); 13] = [
    ("status", "Harnesses, their versions and spend"),
    ("list", "The modes"),
    ("watch", "Open the live run's overlay"),
    ("history", "Past runs and their transcripts"),
    ("rerun", "Run a past request again"),
    ("config", "The settings in effect"),
    ("worktrees", "Work that is not applied yet"),
    ("diff", "Show a worktree's changes"),
    ("apply", "Bring a worktree's changes into your files"),
    ("undo", "Take back an apply"),
    ("update", "Bring your newer changes into a worktree"),
    ("discard", "Remove a worktree"),
    ("help", "Flags and subcommands"),
];

pub struct Vocabulary<'a> {
    pub harnesses: &'a [&'a str],
    /// Those that can be used.
    pub modes: &'a [&'a str],
    /// Also true of a mode that is broken or skipped.
    pub is_mode: &'a (dyn Fn(&str) -> bool + Sync),
    /// The modes that are read-only.
    pub reading_modes: &'a [&'a str],
}

impl Vocabulary<'_> {
    /// In a list, one known name is enough: the report names the others. "All" starts a sentence.
    pub fn is_harness(&self, word: &str) -> bool {
        word != "All" && harness_list(word).iter().any(|name| name == "all" || self.harnesses.contains(&name.as_str()))
    }

    /// For a word in lower case.
    pub fn mode_named<'a>(&'a self, word: &'a str) -> Option<&'a str> {
        let reading = self.reading_modes.iter().copied().find(|mode| mode.eq_ignore_ascii_case(word));
        reading.or(Some(word).filter(|word| (self.is_mode)(word)))
    }
}

/// A subcommand's name, or one that people guess.
pub fn is_command_word(word: &str) -> bool {
    const OTHERS: [&str; 10] =
        ["doctor", "health", "show", "logs", "init", "worktree", "stop", "cancel", "kill", "resume"];
    SUBCOMMANDS.iter().any(|(name, _)| *name == word) || OTHERS.contains(&word)
}
