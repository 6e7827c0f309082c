//! Agents: one definition, the files that spell it, and the catalog of them all.

mod catalog;
mod definition;
mod entry;
mod foreign;
mod keys;
mod places;
mod search;
pub mod template;
#[cfg(test)]
mod tests;
mod tool_list;
pub mod yaml;

pub use catalog::{Catalog, is_plain_role};
pub use definition::{Access, AgentDef};
pub use entry::Entry;
pub use places::{CONTROLLER_AGENTS, Format, Source, stem};
pub use tool_list::ToolList;
