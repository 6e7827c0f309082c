//! The words that mean something to `/delegate`.

use crate::plan::targets::{harness_list, split_member};

pub const SUBCOMMANDS: [(&str, &str); 16] = [
    ("status", "Harnesses, their versions and spend"),
    ("list", "The modes and agents"),
    ("watch", "Show the live runs"),
    ("stop", "Stop a run"),
    ("history", "Past runs and their transcripts"),
    ("rerun", "Run a past request again"),
    ("config", "The settings in effect"),
    ("worktrees", "Work that is not applied yet"),
    ("diff", "Show a worktree's changes"),
    ("verify", "Run the project's check in a worktree"),
    ("apply", "Bring a worktree's changes into your files"),
    ("undo", "Take back an apply"),
    ("update", "Bring your newer changes into a worktree"),
    ("discard", "Remove a worktree"),
    ("prune", "Free the disk of old runs, after a preview"),
    ("help", "Examples and flags"),
];

pub struct Vocabulary<'a> {
    pub has_hosts: bool,
    pub harnesses: &'a [&'a str],
    /// Those that can be used.
    pub modes: &'a [&'a str],
    /// Also true of a mode that is broken or skipped.
    pub is_mode: &'a (dyn Fn(&str) -> bool + Sync),
    /// The modes that are read-only.
    pub reading_modes: &'a [&'a str],
    /// The other agents that are read-only. Listing them reads their files.
    pub other_readers: &'a (dyn Fn() -> Vec<String> + Sync),
}

impl Vocabulary<'_> {
    /// In a list, one known name is enough: the report names the others. "All" and "Claude:" start sentences.
    pub fn is_harness(&self, word: &str) -> bool {
        let is_known = |item: &String| split_member(item).0 == "all" || self.harnesses.contains(&split_member(item).0);
        word != "All" && !word.ends_with(':') && harness_list(word).iter().any(is_known)
    }

    /// For a word in lower case.
    pub fn mode_named<'a>(&'a self, word: &'a str) -> Option<&'a str> {
        let reading = self.reading_modes.iter().copied().find(|mode| mode.eq_ignore_ascii_case(word));
        reading.or(Some(word).filter(|word| (self.is_mode)(word)))
    }
}

/// A subcommand's name, or one that people guess.
pub fn is_command_word(word: &str) -> bool {
    const OTHERS: [&str; 9] = ["doctor", "health", "show", "logs", "init", "worktree", "cancel", "kill", "resume"];
    SUBCOMMANDS.iter().any(|(name, _)| *name == word) || OTHERS.contains(&word)
}
