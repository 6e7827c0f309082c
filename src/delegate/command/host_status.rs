//! `/delegate status <host>`: starts a worker there, and asks what it finds.

use std::time::{Duration, Instant};

use serde_json::json;

use super::status::sandbox_line;
use crate::delegate::changes::bullets;
use crate::harness;
use crate::plan::PlanContext;
use crate::render::Reply;
use crate::run::{Refusal, text};
use crate::worker::remote::{Examination, Host, Site};

const LIFETIME: Duration = Duration::from_secs(5 * 60);
const MOST_ROWS: usize = 50;

pub async fn status(context: &PlanContext<'_>, name: &str) -> Result<Reply, Refusal> {
    let host = Host::named(name, &context.settings, &context.call.caller.env).map_err(Refusal::invalid)?;
    let examining = async {
        let began = Instant::now();
        let site = Site::reach(host, LIFETIME, &|_| {}).await.map_err(Refusal::unavailable)?;
        let (took, found) = (began.elapsed(), site.examine().await);
        site.close().await;
        let found = found.map_err(|cause| Refusal::unavailable(format!("Cannot examine {name}: {cause}.")))?;
        Ok((site.version().to_owned(), took, found))
    };
    let (version, took, Examination { git, sandbox, harnesses }) =
        context.call.cancellation.interrupts(examining).await?;

    let rows: Vec<_> =
        harnesses.iter().take(MOST_ROWS).map(|row| row.clone().map(|cell| text::one_line(&cell, 100))).collect();
    let unchecked = rows.iter().filter_map(|[name, version, _]| {
        let kind = harness::kind_named(name);
        let checked = kind.checked_version.filter(|_| !kind.is_checked(version))?;
        Some(format!("The tiers of {name} were checked with version {checked}, and not with that one."))
    });
    let (ours, git) = (env!("CARGO_PKG_VERSION"), git.map(|version| text::one_line(&version, 100)));
    let facts = [
        format!("{name} answered in {} ms, with pi-deputy {version}. This machine has {ours}.", took.as_millis()),
        git.as_ref()
            .map_or("git is missing there, and every run needs it.".into(), |version| format!("It has {version}.")),
        sandbox_line(sandbox),
    ];
    let none = rows
        .is_empty()
        .then(|| "No harness is on its PATH. A command over ssh may get a shorter PATH than a login does.".to_owned());
    let heading = ["harness", "version", "paid by"].map(String::from);
    let table = if rows.is_empty() {
        String::new()
    } else {
        text::table([&heading].into_iter().chain(&rows).map(|row| row.to_vec()))
    };
    let reply = Reply::page(&format!("{table}\n{}", bullets(facts.into_iter().chain(none).chain(unchecked))));
    let listed: Vec<_> =
        rows.iter().map(|[name, version, payer]| json!({"name": name, "version": version, "payer": payer})).collect();
    Ok(Reply { is_error: git.is_none() || rows.is_empty(), ..reply }
        .with("host", name)
        .with("version", version)
        .with("sandbox", sandbox)
        .with("harnesses", listed))
}
