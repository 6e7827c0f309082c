//! `/delegate status`: each harness as it is on this machine, and what has been spent on it.

use serde_json::json;

use super::listing::bullets;
use crate::harness::{self, Cli, Metering, Registry};
use crate::plan::{PlanContext, Trust};
use crate::render::Reply;
use crate::run::{Permission, Spend, text};
use crate::store::settings::SettingsFile;
use crate::store::{history, spend_log};

async fn version(registry: &Registry<'_>, name: &str) -> Result<(Cli, String), String> {
    let cli = registry.find(name).await?;
    let version = match &cli.program {
        None => "built in".to_owned(),
        Some(_) if cli.name != name => format!("runs {}", cli.name),
        // Its program may be a launcher such as npx, whose own version says nothing.
        Some(_) if cli.settings.command.len() > 1 => "declared".to_owned(),
        Some(program) => registry.ask_version(program).await.unwrap_or_else(|fault| format!("unknown: {fault}")),
    };
    Ok((cli, version))
}

pub async fn status(context: &PlanContext<'_>, only: Option<&str>) -> Reply {
    let (registry, home) = (context.registry(), &context.call.engine.home);
    let names: Vec<_> = registry.names().into_iter().filter(|name| only.is_none_or(|only| only == *name)).collect();
    let found = futures_util::future::join_all(names.iter().map(|name| version(&registry, name))).await;

    let (records, mut totals) = (history::all(home), spend_log::totals(home));
    // The predecessor's runs, which nothing of ours prunes.
    for record in records.iter().filter(|record| !record.is_ours()) {
        let (count, spend) = totals.entry(record.harness.clone()).or_default();
        *count += 1;
        *spend += Spend { incomplete: record.spend().usd.is_none(), ..record.spend() };
    }
    let spent = |name: &str| {
        totals.get(name).map_or("—".to_owned(), |(count, spend)| {
            format!("{} in {}", spend.cost_text(), text::count(*count, "run"))
        })
    };

    let mut rows = vec![["harness", "version", "tiers", "cost", "context %", "spent"].map(String::from).to_vec()];
    let (mut advice, mut facts) = (Vec::new(), Vec::new());
    for (name, found) in names.iter().zip(found) {
        let kind = found.as_ref().map_or(harness::kind_named(name), |(cli, _)| cli.kind);
        let abilities = (kind.abilities)(context.settings.for_harness(&[name]).transport, Permission::Edit);
        let cost = match abilities.metering {
            Metering::Capped | Metering::EachRequest => "reported",
            Metering::Estimated => "estimated",
            Metering::AtTheEnd => "at the end",
            Metering::EstimatedAtTheEnd => "estimated at end",
            Metering::Never => "never",
        };
        let version = found.map(|(_, version)| version).map_err(|missing| advice.push(missing)).ok();
        let (tiers, context_share) = (
            if kind.is_verified { "verified" } else { "unverified" },
            if abilities.tells_context { "yes" } else { "no" },
        );
        rows.push(
            [name, version.as_deref().unwrap_or("not available"), tiers, cost, context_share, &spent(name)]
                .map(String::from)
                .to_vec(),
        );
        let spend = totals.get(*name).map(|(_, spend)| spend);
        facts.push(json!({"name": name, "version": version, "verified": kind.is_verified, "cost": cost, "context": abilities.tells_context, "spend": spend}));
    }

    let keys = SettingsFile::load(&home.settings())
        .map(|file| file.raw().keys().cloned().collect::<Vec<_>>())
        .unwrap_or_default();
    let trust = match context.call.trust() {
        Trust::Trusted => "trusted",
        Trust::Refused => "not trusted",
        Trust::Undecided => "not trusted, since nobody has decided",
    };
    let total: Spend = totals.values().map(|(_, spend)| *spend).sum();
    let limit =
        context.settings.harness_runs_at_once().map_or("no limit".to_owned(), |limit| format!("at most {limit}"));
    let overview = [
        format!("Default: {} {}", context.default_harness(), context.default_mode()),
        format!(
            "Settings: {} in {}",
            if keys.is_empty() { "none".to_owned() } else { keys.join(" and ") },
            home.settings().display()
        ),
        format!("This project is {trust}"),
        format!(
            "{}, and {} skipped",
            text::count(context.modes.names().len(), "mode"),
            text::count(context.modes.skipped_count(), "project template")
        ),
        format!("Live harness runs: {}, {limit}", context.call.engine.harness_runs()),
        format!("{} on record in {}", text::count(records.len(), "run"), home.outputs().display()),
        match totals.is_empty() {
            true => "Spent in all: nothing yet".to_owned(),
            false => format!("Spent in all: {}; on subagents: {}", total.cost_text(), spent("subagent")),
        },
    ];
    let page =
        format!("{}\n{}", text::table(rows), bullets(overview.into_iter().chain(advice).chain(context.warnings())));
    Reply::page(&page).with("harnesses", facts).with("totalCostUsd", total.usd)
}
