//! Names that another extension has too. Two of one name would stop pi, so ours give way, and the user is told.

use std::collections::BTreeMap;

use serde::Deserialize;
use ts_rs::TS;

use crate::run::text;

/// Another extension's tool, or with a leading `/`, its command.
#[derive(Deserialize, TS)]
pub struct Taken {
    name: String,
    owner: Owner,
}

/// pi's `SourceInfo`.
#[derive(Deserialize, TS)]
#[serde(rename_all = "camelCase")]
#[ts(optional_fields)]
struct Owner {
    path: String,
    source: String,
    scope: String,
    origin: String,
    base_dir: Option<String>,
}

impl Owner {
    fn advice(&self) -> String {
        let is_remote =
            ["npm:", "git:", "git@", "http:", "https:", "ssh:"].iter().any(|start| self.source.starts_with(start));
        // The settings name a local package from their own folder, and `pi remove` takes it from the current one.
        let folder = self.base_dir.as_ref().filter(|_| self.origin == "package");
        let name = text::clean(if is_remote { &self.source } else { folder.unwrap_or(&self.path) });
        let local = if self.scope == "project" { " --local" } else { "" };
        let remedy = match (self.scope.as_str(), self.origin.as_str()) {
            ("temporary", _) => "start pi without its `-e`".to_owned(),
            (_, "package") => format!("run `pi remove{local} {}`", shell_word(&name)),
            _ => format!("switch it off in `pi config{local}`"),
        };
        format!("{name} has the same name. To use pi-deputy's, {remedy}.")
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
    taken: &'a [Taken],
    /// By the advice on its rival: what is left out.
    left_out: BTreeMap<String, Vec<String>>,
}

impl<'a> Clashes<'a> {
    pub fn among(taken: &'a [Taken]) -> Self {
        Self { taken, left_out: BTreeMap::new() }
    }

    /// If one is not, all of them count as left out.
    pub fn are_free(&mut self, tools: &[&str], commands: &[&str]) -> bool {
        let names: Vec<_> =
            tools.iter().map(|name| name.to_string()).chain(commands.iter().map(|name| format!("/{name}"))).collect();
        let Some(rival) = self.taken.iter().find(|taken| names.contains(&taken.name)) else { return true };
        self.left_out.entry(rival.owner.advice()).or_default().extend(names);
        false
    }

    /// One for each rival.
    pub fn warnings(self) -> Vec<String> {
        let warning = |(advice, names): (String, Vec<String>)| {
            format!("pi-deputy left out {}, because {advice}", names.join(", "))
        };
        self.left_out.into_iter().map(warning).collect()
    }
}

/// For our tools that others have taken since they were registered.
pub fn warnings(lost: &[Taken]) -> Vec<String> {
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
            ("npm:pi-sidekicks", "user", "package", "run `pi remove npm:pi-sidekicks`."),
            ("../rival", "project", "package", "run `pi remove --local /rival`."),
            ("auto", "user", "top-level", "switch it off in `pi config`."),
            ("cli", "temporary", "top-level", "start pi without its `-e`."),
        ] {
            let owner = serde_json::json!({"path": "/rival/a.ts", "baseDir": "/rival", "source": source, "scope": scope, "origin": origin});
            let advice = serde_json::from_value::<Owner>(owner).unwrap().advice();
            assert!(advice.ends_with(remedy), "{advice}");
        }
    }
}
