//! What is known of a live attempt, folded from its worker's events.

mod answer;
mod edits;
mod feed;
mod requests;
mod tally;

pub use edits::Edits;
pub use tally::Progress;
