//! `/delegate config` and `config init`.

use serde_json::{Value, json};

use crate::delegate::changes::bullets;
use crate::plan::PlanContext;
use crate::render::Reply;
use crate::run::{Refusal, limits, text};
use crate::store::settings::{self, SettingsFile};

/// A variable may hold a key, and this goes on the screen and into the session's file.
fn without_secrets(value: &mut Value) {
    for (key, inner) in value.as_object_mut().into_iter().flatten() {
        match inner.as_object_mut().filter(|_| key == "env") {
            Some(variables) => variables.values_mut().for_each(|value| *value = json!("…")),
            None => without_secrets(inner),
        }
    }
}

pub fn show(context: &PlanContext) -> Result<Reply, Refusal> {
    let (settings, path) = (&context.settings, context.call.engine.home.settings());
    let mut raw = Value::from(SettingsFile::load(&path).map_err(Refusal::unavailable)?.raw());
    without_secrets(&mut raw);
    let or_none = |value: Option<String>| value.unwrap_or("none".into());
    let usual_timeout = [limits::READ_ONLY_TIMEOUT, limits::WRITING_TIMEOUT]
        .map(|timeout| format!("{}m", timeout.as_secs() / 60))
        .join(" or ");
    let row = |name: &str| {
        let own = settings.for_harness(&[name]);
        vec![
            name.to_owned(),
            own.model.unwrap_or("its default".into()),
            own.timeout_ms.map_or(usual_timeout.clone(), text::duration),
            or_none(own.max_budget_usd.map(|usd| format!("${usd}"))),
            json!(own.edit_shell.unwrap_or_default()).as_str().unwrap_or_default().to_owned(),
        ]
    };
    let heading = ["harness", "model", "timeout", "budget", "editShell"].map(String::from).to_vec();
    let table = text::table([heading].into_iter().chain(context.registry().names().into_iter().map(row)));
    let shared = [
        format!("defaultHarness: {}", context.default_harness()),
        format!("defaultMode: {}", context.default_mode()),
        format!("maxConcurrent: {}", or_none(settings.harness_runs_at_once().map(|limit| limit.to_string()))),
        format!("maxTranscripts: {}", or_none(settings.kept_transcripts().map(|limit| limit.to_string()))),
        format!("sessionBudgetUsd: {}", or_none(settings.session_budget_usd.map(|usd| usd.to_string()))),
    ];
    let remarks = bullets(shared.into_iter().chain(context.warnings()));
    let page = format!(
        "In {}:\n\n{}\n\nIn effect:\n\n{table}\n{remarks}",
        path.display(),
        text::fenced("json", &format!("{raw:#}"))
    );
    Ok(Reply::page(&page).with("raw", raw))
}

pub fn initialize(context: &PlanContext) -> Result<Reply, Refusal> {
    let path = context.call.engine.home.settings();
    Ok(Reply::page(&match settings::initialize(&path).map_err(Refusal::unavailable)? {
        true => {
            format!("Wrote the key `delegate` to {}. It holds only what differs from the defaults.", path.display())
        }
        false => format!("{} has the key `delegate` already, so nothing was written.", path.display()),
    }))
}
