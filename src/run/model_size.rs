//! Names for a model that mean the same with every provider.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ModelSize {
    Economy,
    Balanced,
    Max,
}

const CLAUDE_NAMES: [(&str, ModelSize); 4] = [
    ("haiku", ModelSize::Economy),
    ("sonnet", ModelSize::Balanced),
    ("opus", ModelSize::Max),
    ("fable", ModelSize::Max),
];

impl ModelSize {
    pub const NAMES: [&str; 3] = ["economy", "balanced", "max"];

    /// By one of our names, or one of Claude's.
    pub fn named(name: &str) -> Option<Self> {
        let ours = Self::NAMES.into_iter().zip([Self::Economy, Self::Balanced, Self::Max]);
        ours.chain(CLAUDE_NAMES).find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, size)| size)
    }

    /// The family in the name of one of Claude's models, such as `sonnet` in `Claude Sonnet 4.5`.
    pub fn claude_family(name: &str) -> Option<&'static str> {
        let has =
            |family: &&str| name.split(|c: char| !c.is_alphabetic()).any(|word| word.eq_ignore_ascii_case(family));
        CLAUDE_NAMES.into_iter().map(|(family, _)| family).find(has)
    }

    /// The one of three that is for this size.
    pub fn pick<T>(self, [economy, balanced, max]: [T; 3]) -> T {
        match self {
            Self::Economy => economy,
            Self::Balanced => balanced,
            Self::Max => max,
        }
    }
}
