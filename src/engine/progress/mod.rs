//! What is known of a live attempt, folded from its worker's events.

mod answer;
mod clock;
mod edits;
mod feed;
mod requests;
mod rounds;
mod tally;

pub use edits::Edits;
pub use tally::Progress;
