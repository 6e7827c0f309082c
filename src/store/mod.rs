//! Everything that is kept on disk or read from the user's configuration.

pub mod debug_log;
pub mod disk_use;
pub mod files;
pub mod front_matter;
pub mod history;
mod home;
pub mod journal;
pub mod lock;
pub mod pruning;
pub mod quota;
pub mod resumable;
pub mod saved_trust;
pub mod settings;
pub mod spend_log;
pub mod transcript;

pub use home::Home;
