//! The decisions on trust that pi has saved. They are read without pi's locks, which a killed pi leaves behind.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::Path;

use super::settings::SettingsFile;
use super::{Home, files};

const FILE_BYTES: usize = 16 * 1024 * 1024;

#[derive(Debug, Default, PartialEq)]
pub struct SavedTrust {
    /// For the folder, or for the nearest one above it that has one.
    pub decision: Option<bool>,
    /// What the user's global `defaultProjectTrust` says of a folder that has none.
    pub default: Option<bool>,
}

impl SavedTrust {
    /// Decisions that cannot be read may hold a refusal, so they count as one.
    pub fn read(home: &Home, cwd: &Path) -> Self {
        let settings = SettingsFile::load(&home.settings()).ok();
        Self {
            decision: decision_for(cwd, &home.trust_decisions()).unwrap_or(Some(false)),
            default: settings.and_then(|settings| settings.default_trust()),
        }
    }
}

fn decision_for(cwd: &Path, file: &Path) -> std::io::Result<Option<bool>> {
    let decisions: HashMap<String, Option<bool>> = match files::read_whole_text(file, FILE_BYTES) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        text => serde_json::from_str(&text?)?,
    };
    let cwd = dunce::canonicalize(cwd).unwrap_or_else(|_| cwd.into());
    Ok(cwd.ancestors().find_map(|folder| {
        decisions.iter().filter(|(saved, _)| is_same_folder(saved, folder)).find_map(|(_, decision)| *decision)
    }))
}

fn is_same_folder(saved: &str, folder: &Path) -> bool {
    if cfg!(windows) {
        Path::new(&saved.to_lowercase()) == Path::new(&folder.to_string_lossy().to_lowercase())
    } else {
        Path::new(saved) == folder
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_nearest_decision_counts_and_an_unreadable_one_refuses() {
        let folder = tempfile::tempdir().unwrap();
        let outer = dunce::canonicalize(folder.path()).unwrap();
        let (home, inner) = (Home::new(outer.clone()), outer.join("inner"));
        let key = |path: &Path| path.to_string_lossy().into_owned();
        assert_eq!(SavedTrust::read(&home, &inner), SavedTrust::default());
        for (saved, decision) in [
            (json!({key(&outer): true}).to_string(), Some(true)),
            (format!("\u{feff}{}", json!({key(&outer): true, key(&inner): null})), Some(true)),
            (json!({key(&outer): true, key(&inner): false}).to_string(), Some(false)),
            (json!({key(&outer.join("inn")): true}).to_string(), None),
            (json!({key(&inner): "yes"}).to_string(), Some(false)),
            (String::new(), Some(false)),
        ] {
            std::fs::write(home.trust_decisions(), &saved).unwrap();
            assert_eq!(SavedTrust::read(&home, &inner).decision, decision, "{saved}");
        }
        for (word, default) in [("always", Some(true)), ("never", Some(false)), ("ask", None)] {
            std::fs::write(home.settings(), json!({"defaultProjectTrust": word}).to_string()).unwrap();
            assert_eq!(SavedTrust::read(&home, &inner).default, default);
        }
    }
}
