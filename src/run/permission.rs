//! How much a run may do.

use std::fmt;

use serde::{Deserialize, Serialize};
use ts_rs::TS;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, TS)]
#[serde(rename_all = "lowercase")]
pub enum Permission {
    Readonly,
    Edit,
    Danger,
}

impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Readonly => "readonly",
            Self::Edit => "edit",
            Self::Danger => "danger",
        })
    }
}

/// Who decides on a shell command that an edit run's harness will not run by itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum ShellPolicy {
    #[default]
    Ask,
    Allow,
    Deny,
}

impl ShellPolicy {
    pub const DENIED: &str = "The setting delegate.editShell is \"deny\".";
}
