//! What can be done with a run's changes.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Diff,
    Verify,
    Update,
    Apply,
    Undo,
    Discard,
}

impl Action {
    pub const ALL: [Self; 6] = [Self::Diff, Self::Verify, Self::Update, Self::Apply, Self::Undo, Self::Discard];

    pub fn named(word: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|action| action.name() == word)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Diff => "diff",
            Self::Verify => "verify",
            Self::Update => "update",
            Self::Apply => "apply",
            Self::Undo => "undo",
            Self::Discard => "discard",
        }
    }
}
