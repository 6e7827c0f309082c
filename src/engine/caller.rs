//! Who is asking: one tool call or typed command, with the facts that only the host knows.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use serde::Deserialize;
use tokio_util::sync::CancellationToken;
use ts_rs::TS;

use super::trust::TrustFacts;
use super::{Engine, Models};
use crate::run::{Env, Refusal};

#[derive(Clone, Debug, Deserialize, TS)]
#[serde(rename_all = "camelCase")]
#[ts(optional_fields)]
pub struct Caller {
    /// Any unique text. `cancel` takes it, and the run's views carry it.
    pub id: String,
    /// The attached session that asks. Without one, the result is only returned.
    pub session: Option<String>,
    pub cwd: PathBuf,
    /// The whole environment for the run.
    #[ts(type = "Record<string, string | undefined>")]
    pub env: Env,
    /// Without them the project is not trusted.
    pub trust: Option<TrustFacts>,
    /// A person's standing consent to `danger`, which counts only where there is no UI to ask.
    pub allows_danger: Option<bool>,
    /// Needed for a run on one of pi's models.
    pub models: Option<Models>,
    /// Needed for a controller's agent.
    pub pi: Option<PiProgram>,
}

/// How to start another process of the running pi.
#[derive(Clone, Debug, Deserialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct PiProgram {
    /// The executable, and its script if it has one.
    pub command: Vec<String>,
    /// The extension that gives an agent its tools and guards.
    pub agent_extension: String,
    /// By the id of each provider that an extension registered: the arguments that make a pi load it.
    pub provider_args: BTreeMap<String, Vec<String>>,
}

/// A call in progress, which can be cancelled by its id until it is dropped.
pub struct Call {
    engine: Arc<Engine>,
    id: String,
    pub cancelled: CancellationToken,
}

impl Call {
    /// Gives up on `work` if the call is cancelled first.
    pub async fn unless_cancelled<T>(&self, work: impl Future<Output = Result<T, Refusal>>) -> Result<T, Refusal> {
        self.cancelled.run_until_cancelled(work).await.unwrap_or_else(|| Err(Refusal::cancelled()))
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.engine.calls.remove(&self.id);
    }
}

impl Engine {
    pub fn open_call(self: &Arc<Self>, id: &str) -> Call {
        let cancelled = self.calls.entry(id.to_owned()).or_default().clone();
        Call { engine: self.clone(), id: id.to_owned(), cancelled }
    }

    pub fn cancel(&self, call_id: &str) {
        if let Some(call) = self.calls.get(call_id) {
            call.cancel();
        }
    }
}
