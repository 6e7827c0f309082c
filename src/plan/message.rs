//! A message to a run of any kind: it steers a live one, and continues an ended one.

use super::build::build;
use super::call::Call;
use super::consent;
use super::request::{Origin, RunRequest};
use crate::engine::Steered;
use crate::run::{Refusal, RunId, RunKey};

pub enum Messaged {
    Steered(RunId, Steered),
    Continued(RunKey),
}

pub async fn message(call: &Call, id: &str, message: &str) -> Result<Messaged, Refusal> {
    let (engine, session) = (&call.engine, call.session());
    consent::for_message(call, id, &engine.find(session, id).await?.0, message).await?;
    loop {
        if let Some((id, how)) = engine.steer(session, id, message).await? {
            return Ok(Messaged::Steered(id, how));
        }
        // Another message may have continued it just now.
        let Some(ended) = engine.find(session, id).await?.1 else { continue };
        let request = RunRequest { task: message.to_owned(), ..RunRequest::default() };
        let plans = build(call, request, &Origin::FollowUp(ended)).await?;
        return Ok(Messaged::Continued(engine.submit(&call.caller, plans).await?.remove(0).key));
    }
}
