//! Agent files: reading, editing and creating them, and turning one into a run.

pub(super) mod agent;
pub(super) mod creation;
pub(super) mod editing;
pub(super) mod history;
pub(super) mod launch;
pub(super) mod other_keys;
