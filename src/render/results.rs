//! Chooses the form of a result by what started its run.

use std::sync::Arc;

use super::reply::Reply;
use super::{comparison, harness_run, subagent_run, task_run};
use crate::run::{Finished, RunSpec};

const DELEGATE_TYPE: &str = "delegate";
const SUBAGENT_TYPE: &str = "subagent-result";
const TASK_TYPE: &str = "split-event";
pub const NOTICE_TYPE: &str = "deputy-notice";
/// The custom types of our messages in a conversation.
pub const MESSAGE_TYPES: [&str; 4] = [DELEGATE_TYPE, SUBAGENT_TYPE, TASK_TYPE, NOTICE_TYPE];

pub fn message_type(spec: &RunSpec) -> &'static str {
    match spec.assignment {
        Some(_) => TASK_TYPE,
        None if spec.is_subagent() => SUBAGENT_TYPE,
        None => DELEGATE_TYPE,
    }
}

/// The one reply for a run, or for all members of a fan-out. Each shows at most `room` characters of its answer.
pub fn results(runs: &[Arc<Finished>], room: usize) -> Reply {
    match runs {
        [only] if only.spec.fanout.is_none() => match &only.spec.assignment {
            Some(assignment) => task_run::reply(only, assignment, room),
            None if only.spec.is_subagent() => subagent_run::reply(only, room),
            None => harness_run::reply(only, room),
        },
        members => comparison::reply(members, room),
    }
}
