//! The tracker: its tasks and their files, who may write them, and each step from creating a task to accepting it.

pub(super) mod acceptance;
pub(super) mod backlog;
pub(super) mod checking;
pub(super) mod creation;
pub(super) mod dispatch;
pub(super) mod lifecycle;
pub(super) mod lock;
pub(super) mod pausing;
pub(super) mod start;
pub(super) mod task;
pub(super) mod task_files;
pub(super) mod task_sync;
pub(super) mod team;
pub(super) mod tracker;
