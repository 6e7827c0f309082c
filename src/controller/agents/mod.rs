//! Agent files: reading, editing and creating them, and starting one's pi process.

pub(super) mod agent;
pub(super) mod creation;
pub(super) mod editing;
pub(super) mod history;
pub(super) mod launch;
