//! The files that a CLI's own deny rules keep from its model. What we put into a prompt has to respect them too.

use std::path::Path;

use glob::{MatchOptions, Pattern};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Unreadable {
    /// The last rule that matches decides.
    rules: Vec<Rule>,
    /// Whether `*` also matches a slash.
    star_crosses_folders: bool,
}

#[derive(Clone, Debug, PartialEq)]
struct Rule {
    pattern: Pattern,
    denies: bool,
}

impl Unreadable {
    /// Absolute patterns as in `.gitignore`, where one that matches a folder covers all that is in it.
    pub fn of_globs(denied: impl IntoIterator<Item = String>) -> Self {
        let with_contents = denied.into_iter().flat_map(|glob| {
            let glob = glob.trim_end_matches('/');
            [glob.to_owned(), format!("{glob}/**")]
        });
        // A pattern such as `a**b` is not valid, and means `a*b`.
        let parsed = with_contents
            .filter_map(|glob| Pattern::new(&glob).or_else(|_| Pattern::new(&glob.replace("**", "*"))).ok());
        Self { rules: parsed.map(|pattern| Rule { pattern, denies: true }).collect(), star_crosses_folders: false }
    }

    /// Patterns in which only `*` and `?` are special, each with whether it denies.
    pub fn of_wildcards<'a>(rules: impl IntoIterator<Item = (&'a str, bool)>) -> Self {
        let parse = |(wildcard, denies): (&str, bool)| {
            let glob = wildcard.replace('[', "[[]").replace("**", "*");
            Some(Rule { pattern: Pattern::new(glob.trim_start_matches("./")).ok()?, denies })
        };
        Self { rules: rules.into_iter().filter_map(parse).collect(), star_crosses_folders: true }
    }

    /// Whether the rules hide the file `name`, which is relative to `root`.
    pub fn covers(&self, root: &Path, name: &str) -> bool {
        let options = MatchOptions { require_literal_separator: !self.star_crosses_folders, ..MatchOptions::new() };
        let matches = |pattern: &Pattern| {
            pattern.matches_with(name, options) || pattern.matches_path_with(&root.join(name), options)
        };
        self.rules.iter().rfind(|rule| matches(&rule.pattern)).is_some_and(|rule| rule.denies)
    }
}
