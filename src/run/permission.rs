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
    Sandbox,
}

impl ShellPolicy {
    pub const DENIED: &str = "The setting delegate.editShell is \"deny\".";
}

/// What the kernel limits a run's writes with.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SandboxKind {
    Bubblewrap,
    Landlock,
    Seatbelt,
}

impl fmt::Display for SandboxKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Bubblewrap => "bubblewrap",
            Self::Landlock => "Landlock",
            Self::Seatbelt => "Seatbelt",
        })
    }
}

/// What keeps a worker that has no sandbox of its own to its tier.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "by", content = "with", rename_all = "camelCase")]
pub enum Hold {
    Kernel(SandboxKind),
    /// The CLI's state folders are not known, so it can write anywhere but in the project.
    KernelInProject(SandboxKind),
    Flags,
}

impl Hold {
    pub fn sandbox(self) -> Option<SandboxKind> {
        match self {
            Self::Kernel(kind) | Self::KernelInProject(kind) => Some(kind),
            Self::Flags => None,
        }
    }
}
