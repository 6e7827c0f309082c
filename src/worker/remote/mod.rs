//! Runs on other machines. The near side is a [`Site`], and the far side is `pi-deputy worker`. They speak the
//! [`protocol`] over the standard streams of a [`launcher`].

mod far_machine;
mod far_side;
mod far_work;
mod host;
mod kubernetes;
mod launcher;
mod link;
mod protocol;
mod site;
mod wire;

pub use far_machine::FarMachine;
pub use far_side::{hold, serve};
pub use host::Host;
pub use kubernetes::finish_deleting_jobs;
pub use protocol::{Examination, Purpose};
pub use site::Site;
