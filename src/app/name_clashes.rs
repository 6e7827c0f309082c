//! Names that another extension has too. Two of one name would stop pi, so ours give way, and the user is told.

use std::collections::BTreeMap;

use serde::Deserialize;
use ts_rs::TS;

use crate::run::text;

/// Another extension's tool, or with a leading `/`, its command.
#[derive(Deserialize, TS)]
pub struct TakenName {
    name: String,
    owner: NameOwner,
}

/// pi's `SourceInfo`.
#[derive(Deserialize, TS)]
#[serde(rename_all = "camelCase")]
#[ts(optional_fields)]
struct NameOwner {
    path: String,
    source: String,
    scope: String,
    origin: String,
    base_dir: Option<String>,
}

impl NameOwner {
    /// What people call it, and how to be rid of it.
    fn name_and_remedy(&self) -> (String, String) {
        let is_remote =
            ["npm:", "git:", "git@", "http:", "https:", "ssh:"].iter().any(|start| self.source.starts_with(start));
        // The settings name a local package from their own folder, and `pi remove` takes it from the current one.
        let folder = self.base_dir.as_ref().filter(|_| self.origin == "package");
        let name = text::clean(if is_remote { &self.source } else { folder.unwrap_or(&self.path) });
        // It was loaded, so the project is trusted, but perhaps only for this once.
        let local = if self.scope == "project" { " --local --approve" } else { "" };
        let remedy = match (self.scope.as_str(), self.origin.as_str()) {
            ("temporary", _) => "start pi without that `-e`".to_owned(),
            (_, "package") => format!("run `pi remove{local} {}`", shell_word(&name)),
            _ => format!("switch that one off in `pi config{local}`"),
        };
        (name.into_owned(), remedy)
    }
}

fn shell_word(text: &str) -> String {
    match text.chars().all(|c| c.is_alphanumeric() || "@:/._+-".contains(c)) {
        true => text.to_owned(),
        false if cfg!(windows) => format!("\"{text}\""),
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}

pub struct Clashes<'a> {
    taken: &'a [TakenName],
    /// By the rival's name and remedy.
    by_rival: BTreeMap<(String, String), Loss>,
}

#[derive(Default)]
struct Loss {
    left_out: Vec<String>,
    /// Those of them that the rival has.
    shared: Vec<String>,
}

impl<'a> Clashes<'a> {
    pub fn among(taken: &'a [TakenName]) -> Self {
        Self { taken, by_rival: BTreeMap::new() }
    }

    /// If another extension has even one of these names, all of them are left out, since they work only together.
    pub fn are_free(&mut self, tools: &[&str], commands: &[&str]) -> bool {
        let names: Vec<_> =
            tools.iter().map(|name| name.to_string()).chain(commands.iter().map(|name| format!("/{name}"))).collect();
        let Some(rival) = self.taken.iter().find(|taken| names.contains(&taken.name)) else { return true };
        let Loss { left_out, shared } = self.by_rival.entry(rival.owner.name_and_remedy()).or_default();
        left_out.extend(names);
        shared.push(rival.name.clone());
        false
    }

    /// One for each rival.
    pub fn warnings(self) -> Vec<String> {
        let warnings = self.by_rival.into_iter().map(|((rival, remedy), Loss { left_out, shared })| {
            let (left_out, shared) = (left_out.join(", "), shared.join(", "));
            format!("pi-deputy left out {left_out}, because {rival} has {shared} too. To use pi-deputy's, {remedy}.")
        });
        warnings.collect()
    }
}

/// For our names that others have taken since they were registered.
pub fn warnings(lost: &[TakenName]) -> Vec<String> {
    let mut clashes = Clashes::among(lost);
    for tool in lost {
        clashes.are_free(&[&tool.name], &[]);
    }
    clashes.warnings()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_remedy_fits_the_way_in_which_the_rival_was_installed() {
        for (source, scope, origin, remedy) in [
            ("npm:pi-sidekicks", "user", "package", "run `pi remove npm:pi-sidekicks`"),
            ("../rival", "project", "package", "run `pi remove --local --approve /rival`"),
            ("auto", "user", "top-level", "switch that one off in `pi config`"),
            ("cli", "temporary", "top-level", "start pi without that `-e`"),
        ] {
            let owner = serde_json::json!({"path": "/rival/a.ts", "baseDir": "/rival", "source": source, "scope": scope, "origin": origin});
            assert_eq!(serde_json::from_value::<NameOwner>(owner).unwrap().name_and_remedy().1, remedy);
        }
    }
}
