//! A parent session: its runs, what is due to it, and its journal.

mod board;
mod deliveries;
mod ledger;
mod outbox;
mod recorder;
mod registry;
mod runs;
mod state;

pub use board::Board;
pub use deliveries::Mark;
pub use ledger::Charge;
pub use outbox::{Delivery, Moment};
pub use recorder::{INTERRUPTED, Recorder};
pub use registry::Sessions;
pub use runs::{Control, Ended, Live, State};
pub use state::Session;
