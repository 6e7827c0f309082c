//! Turns outcomes and refusals into what a model reads, a script gets and a person sees.

mod comparison;
mod harness_run;
mod of_run;
mod printout;
mod reply;
mod result;
mod results;
mod rounds;
mod setbacks;
mod stop;
mod subagent_run;
mod task_run;

pub use printout::{OutputMode, Printout};
pub use reply::{Choice, Reply, ReplyKind};
pub use results::{MESSAGE_TYPES, NOTICE_TYPE, message_type, results};
pub use stop::{BY_THE_USER, stop};
