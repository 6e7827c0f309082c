//! One run's life, from its admission to its result.

mod admission;
mod attempt;
mod driver;
mod ending;
mod file_watch;
mod legs;
mod lifecycle;
mod lookout;
mod permission;
mod route;
mod workplace;

pub use admission::admit;
pub use lifecycle::RunTask;
