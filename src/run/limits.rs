//! The limits that users can meet. The manual gives each one, most of them in `docs/limits.md`.

use std::time::Duration;

pub const TASK_BYTES: usize = 1_000_000;
pub const PROMPT_DIFF_BYTES: usize = 400_000;
pub const DIFF_BYTES: usize = 64_000_000;
pub const INSTRUCTION_FILE_BYTES: usize = 256_000;
pub const INSTRUCTION_FILES: usize = 100;
pub const USES_OF_A_VARIABLE: usize = 16;
pub const RECORDED_TASK_CHARS: usize = 20_000;
pub const RECORDED_SCOPE_CHARS: usize = 4_000;
pub const PROMPT_BYTES: usize = 4_000_000;
pub const OUTPUT_LINE_BYTES: usize = 32_000_000;
pub const RESULT_CHARS: usize = 30_000;
pub const WAKE_UP_CHARS: usize = 200_000;
pub const TRANSCRIPT_TOOL_OUTPUT_CHARS: usize = 2_000;
pub const LISTED_DENIALS: usize = 20;
pub const LISTED_FILES: usize = 20;
pub const ADDED_FOLDERS: usize = 10;
pub const FILES_OUTSIDE_GIT: usize = 200_000;
pub const VERIFY_OUTPUT_BYTES: usize = 2_000;
pub const KEPT_TRANSCRIPTS: usize = 100;
pub const QUEUED_RUNS: usize = 1_000;
pub const SUBAGENTS_AT_ONCE: usize = 10;
pub const HARNESS_RUNS_AT_ONCE: usize = 4;
pub const RETAINED_SESSIONS: usize = 8;
pub const READ_ONLY_TIMEOUT: Duration = Duration::from_secs(20 * 60);
pub const WRITING_TIMEOUT: Duration = Duration::from_secs(60 * 60);
pub const TIMEOUT_SECONDS: std::ops::RangeInclusive<f64> = 10.0..=7200.0;
pub const VERIFY_TIMEOUT: Duration = Duration::from_secs(5 * 60);
pub const SETUP_TIMEOUT: Duration = Duration::from_secs(15 * 60);
pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(60);
pub const SILENCE_TIMEOUT: Duration = Duration::from_secs(10 * 60);
pub const BACK_OFF: Duration = Duration::from_secs(75);
pub const SILENCE_NOTICE: Duration = Duration::from_secs(5 * 60);
pub const REPEATED_CALLS: u32 = 8;
pub const LIMIT_WAIT: Duration = Duration::from_secs(12 * 60 * 60);
pub const LONGEST_LIMIT_GUESS: Duration = Duration::from_secs(30 * 60);
pub const LIMIT_BELIEVED: Duration = Duration::from_secs(5 * 60);
pub const OVERLOAD_PAUSE: Duration = Duration::from_secs(5);
pub const HANDED_LOG_CHARS: usize = 30_000;
pub const DIALOG_TIMEOUT: Duration = Duration::from_secs(5 * 60);
pub const UNDO_KEPT: Duration = Duration::from_secs(30 * 24 * 60 * 60);
pub const PRUNED_AFTER: Duration = Duration::from_secs(30 * 24 * 60 * 60);
/// `prune` leaves younger files that no journal names, because a run that is starting has such files.
pub const UNNAMED_FILES_KEPT: Duration = Duration::from_secs(24 * 60 * 60);
pub const APPLY_LOCK_WAIT: Duration = Duration::from_secs(30);
pub const JOURNAL_LOCK_WAIT: Duration = Duration::from_secs(30);
pub const SHARED_WAKE_UP_WAIT: Duration = Duration::from_secs(10);
pub const AGENT_FILE_BYTES: usize = 256_000;
pub const FILES_IN_AN_AGENT_FOLDER: usize = 10_000;
pub const TITLE_CHARS: usize = 60;
pub const AGENT_GUIDE_BYTES: usize = 16_384;
pub const AGENT_MODELS: usize = 32;
pub const AGENT_REPORT_CHARS: usize = 1_200;
pub const TRACKER_TITLE_CHARS: usize = 120;
pub const TRACKER_TEXT_CHARS: usize = 64_000;
/// A task's instructions, acceptance and requirements together. It leaves room in [`TASK_BYTES`] for guidance.
pub const TRACKER_TASK_BYTES: usize = 700_000;
pub const TRACKER_CONTEXT_CHARS: usize = 130_000;
pub const OVERVIEW_CHARS: usize = 4_000;
pub const LISTED_TASKS: usize = 40;
pub const FAILURES_IN_A_ROW: u32 = 3;
pub const ROUNDS_WITH_A_REVIEWER: u32 = 3;
pub const MOST_ROUNDS: u32 = 5;
/// In a result. The writer gets them whole.
pub const FINDINGS_CHARS: usize = 2_000;
pub const TASKS_IN_A_CALL: usize = 100;
pub const FIRST_WAKE_UP_RETRY: Duration = Duration::from_secs(5);
pub const LONGEST_WAKE_UP_RETRY: Duration = Duration::from_secs(10 * 60);

/// How long a run waits for its worker on a host.
pub const SSH_START: Duration = Duration::from_secs(60);
pub const POD_START: Duration = Duration::from_secs(5 * 60);
/// A command such as `srun` may queue.
pub const COMMAND_START: Duration = Duration::from_secs(60 * 60);
pub const LINK_SILENCE: Duration = Duration::from_secs(45);
pub const LEAST_LINK_SILENCE: Duration = Duration::from_secs(2);
/// How often a far side sends back what has changed.
pub const RETURN_EVERY: Duration = Duration::from_secs(10);
/// What a far side may send back at one time.
pub const RETURNED_BYTES: u64 = 2_000_000_000;
pub const RETURNED_FILES: usize = 200_000;
pub const LONGEST_POD: Duration = Duration::from_secs(24 * 60 * 60);
/// How long a host keeps a folder whose work may not all have come back.
pub const UNRETURNED_WORK_KEPT: Duration = Duration::from_secs(7 * 24 * 60 * 60);
