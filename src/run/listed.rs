//! A list that may be too long to keep whole.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{limits, text};

/// The first few items of a list that may be long.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Listed {
    pub first: Vec<String>,
    pub count: usize,
}

impl Listed {
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Whether `first` has them all.
    pub fn is_whole(&self) -> bool {
        self.first.len() == self.count
    }

    /// For items of which nothing is known.
    pub fn unknown() -> Self {
        Self { first: Vec::new(), count: 1 }
    }

    /// Each item once. The count is a guess unless both lists are whole.
    pub fn and(&self, other: &Self) -> Self {
        let first = std::collections::BTreeSet::from_iter(self.first.iter().chain(&other.first).cloned());
        let unlisted = [self, other].map(|list| list.count.saturating_sub(list.first.len()));
        Self { count: first.len() + unlisted[0].max(unlisted[1]), first: first.into_iter().collect() }
    }

    /// `label: a, b and 3 more`, unless the list is empty.
    pub fn after(&self, label: &str) -> Option<String> {
        (!self.is_empty()).then(|| format!("{label}: {self}"))
    }
}

impl FromIterator<String> for Listed {
    fn from_iter<I: IntoIterator<Item = String>>(items: I) -> Self {
        let mut items = items.into_iter().fuse();
        let first: Vec<_> = items.by_ref().take(limits::LISTED_FILES).collect();
        Self { count: first.len() + items.count(), first }
    }
}

impl fmt::Display for Listed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&text::listed(&self.first, self.count))
    }
}
