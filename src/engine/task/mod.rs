//! One run's life, from its admission to its result.

mod admission;
mod attempt;
mod controls;
mod driver;
mod ending;
mod file_watch;
mod job;
mod legs;
mod lifecycle;
mod lookout;
mod permission;
mod review;
mod route;
mod work;
mod workplace;

pub use admission::admit;
pub use lifecycle::RunTask;
