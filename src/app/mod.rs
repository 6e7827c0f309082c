//! What joins the entry points: their tools and commands by name, one way to reach any run, and one mail of results.

mod call_shapes;
pub mod command_line;
mod commands;
mod control;
mod mail;
mod name_clashes;
mod parameters;
mod registration;
mod state;
#[cfg(test)]
mod tests;
mod tools;
mod turns;

pub use call_shapes::in_our_words;
#[cfg(test)]
pub use commands::CommandReply;
pub use commands::{complete, run_command};
pub use control::{list, message, stop};
pub use mail::{Mail, collect};
pub use name_clashes::{TakenName, warnings};
pub use registration::{Catalog, Offer, catalog, offer};
pub use state::App;
pub use tools::{ToolRequest, call_tool, modes};
