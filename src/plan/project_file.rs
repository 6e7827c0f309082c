//! `.pi/delegate/project.json`: the commands that set up a copy of the project, and that check work on it. A model can
//! have them run, and can never supply one.

use serde_json::Value;

use super::call::Call;
use crate::harness;
use crate::run::{Refusal, RunSpec, slips, text};
use crate::workspace::verify::PROJECT_FILE;

#[derive(Default)]
pub struct ProjectCommands {
    pub setup: Option<String>,
    pub verify: Option<String>,
}

impl ProjectCommands {
    /// Passes the trust gate if there are any. Without trust there are none, and `notes` says why.
    pub async fn load(call: &Call, notes: &mut Vec<String>) -> Result<Self, Refusal> {
        let (path, mut commands) = (call.caller.cwd.join(PROJECT_FILE), Self::default());
        if !path.exists()
            || call.pass_trust_gate(&[PROJECT_FILE.into()]).await.map_err(|note| notes.push(note)).is_err()
        {
            return Ok(commands);
        }
        for (key, value) in harness::read_json_config(&path).map_err(Refusal::invalid)? {
            let (shown, broken) =
                (text::one_line(&key, 60), |fault| Refusal::invalid(format!("In {PROJECT_FILE}, {fault}.")));
            let command = match (slips::plain(&key).as_str(), slips::meant(&key, ["setup", "verify"])) {
                ("setup", _) => &mut commands.setup,
                ("verify", _) => &mut commands.verify,
                (_, Some(meant)) => return Err(broken(format!("`{shown}` is no key; write `{meant}`"))),
                _ => {
                    notes.extend(
                        (!key.starts_with(['$', '/']))
                            .then(|| format!("In {PROJECT_FILE}, `{shown}` is no key, and was ignored.")),
                    );
                    continue;
                }
            };
            *command = script(&value)
                .ok_or_else(|| broken(format!("`{shown}` must be a shell command, as in \"npm test\"")))?;
        }
        Ok(commands)
    }

    /// Gives a run that can write the project's check, unless it has its own. Returns the command that sets up its copy.
    pub(super) async fn apply(
        call: &Call,
        spec: &mut RunSpec,
        notes: &mut Vec<String>,
    ) -> Result<Option<String>, Refusal> {
        if spec.is_read_only() || spec.own_verify().is_some() && spec.isolation.is_none() {
            return Ok(None);
        }
        let Self { setup, verify } = Self::load(call, notes).await?;
        if spec.own_verify().is_none() {
            (spec.verify_is_default, spec.verify) = (verify.is_some(), verify);
        }
        Ok(setup)
    }
}

/// `None` for a value that is no command.
fn script(value: &Value) -> Option<Option<String>> {
    let script = if value.is_null() { "" } else { value.as_str()?.trim() };
    Some(Some(script.to_owned()).filter(|script| !script.is_empty()))
}
