//! `/delegate status`: each harness as it is on this machine, and what has been spent on it.

use serde_json::json;

use crate::delegate::changes::bullets;
use crate::harness::{self, Account, Cli, Metering, Registry, State};
use crate::plan::{PlanContext, Trust};
use crate::render::Reply;
use crate::run::{Env, PI_HARNESS, Permission, Quota, SandboxKind, Spend, text};
use crate::store::disk_use::DiskUse;
use crate::store::quota::{self, Reading};
use crate::store::{Home, files, history, spend_log};
use crate::supervisor::find_mechanism;

/// The harness, its version and its account.
async fn examine(registry: &Registry<'_>, name: &str) -> Result<(Cli, String, Account), String> {
    let cli = registry.find(name).await?;
    let env = cli.env(registry.env);
    let (version, account) = tokio::join!(version(registry, &cli, name), (cli.kind.account)(&cli, &env));
    Ok((cli, version, account))
}

async fn version(registry: &Registry<'_>, cli: &Cli, name: &str) -> String {
    if cli.name == name { registry.version_of(cli).await } else { format!("runs {}", cli.name) }
}

fn quota_line(name: &str, Reading { seen_at, quotas, .. }: &Reading) -> String {
    let left = |Quota { window, used_percent, resets_at }: &Quota| {
        let reset = resets_at.map(|time| format!(", resets {}", text::local_time(time))).unwrap_or_default();
        format!("{:.0}% left of {}{reset}", (100.0 - used_percent).max(0.0), text::one_line(window, 40))
    };
    let windows = quotas.iter().map(left).collect::<Vec<_>>().join("; ");
    format!("Quota of {name}, as of its run at {}: {windows}.", text::local_time(*seen_at))
}

fn read_only_hold(cli: &Cli, env: &Env, sandbox: Option<SandboxKind>) -> &'static str {
    match (cli.state(env), sandbox) {
        _ if cli.program.is_none() => "its tools",
        (State::OwnSandbox, _) => "the CLI itself",
        (_, None) => "flags only",
        (State::Unknown, Some(_)) => "kernel, project only",
        (State::Known { .. }, Some(_)) => "kernel",
    }
}

pub fn sandbox_line(sandbox: Option<SandboxKind>) -> String {
    match sandbox {
        Some(kind @ SandboxKind::Landlock) => {
            format!(
                "Sandbox: {kind}. With bubblewrap, git's hooks and the CLIs' settings would be read-only in it too."
            )
        }
        Some(kind) => format!("Sandbox: {kind}."),
        None => "Sandbox: none on this machine, so only each CLI's flags hold its tier.".into(),
    }
}

/// The bytes that all stored files take, and those of them in worktrees.
fn disk_use(home: &Home) -> (u64, u64) {
    let sizes = files::list(&home.folder()).into_iter().map(|path| (DiskUse::of(&path).bytes, path));
    sizes.fold((0, 0), |(all, copies), (bytes, path)| {
        (all + bytes, if path == home.all_worktrees() { bytes } else { copies })
    })
}

pub async fn status(context: &PlanContext<'_>, only: Option<&str>) -> Reply {
    let (registry, home) = (context.registry(), &context.call.engine.home);
    let names: Vec<_> = registry.names().into_iter().filter(|name| only.is_none_or(|only| only == *name)).collect();
    let measuring = tokio::task::spawn_blocking({
        let home = home.clone();
        move || disk_use(&home)
    });
    let found = futures_util::future::join_all(names.iter().map(|name| examine(&registry, name))).await;
    let sandbox = find_mechanism(registry.env).await.map(|mechanism| mechanism.kind());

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

    let mut rows = vec![["harness", "version", "paid by", "cost", "spent", "read-only by"].map(String::from).to_vec()];
    let (mut advice, mut facts, mut absent) = (Vec::new(), Vec::new(), Vec::new());
    for (name, found) in names.iter().zip(found) {
        let kind = found.as_ref().map_or(harness::kind_named(name), |(cli, ..)| cli.kind);
        let abilities = (kind.abilities)(&context.settings.for_harness(&[name]), Permission::Edit);
        let cost = match abilities.metering {
            Metering::Capped | Metering::EachRequest => "reported",
            Metering::Estimated => "estimated",
            Metering::AtTheEnd => "at the end",
            Metering::EstimatedAtTheEnd => "estimated at end",
            Metering::Never => "never",
        };
        let is_unverified = found.is_ok() && !kind.is_verified;
        advice.extend(
            is_unverified.then(|| {
                format!("The tiers of {name} are unverified: they were never checked against the real program.")
            }),
        );
        let asked_version = found.as_ref().ok().filter(|(cli, ..)| cli.name == *name).map(|(_, version, _)| version);
        let unchecked = kind.checked_version.filter(|_| asked_version.is_some_and(|version| !kind.is_checked(version)));
        advice.extend(unchecked.map(|checked| {
            format!("The tiers of {name} were checked with version {checked}, and not with yours. If yours is older, update it {}.", kind.update())
        }));
        let (is_signed_in, payer) = match found.as_ref().map(|(.., account)| account) {
            Ok(_) if *name == PI_HARNESS => (None, Some("pi's own provider")),
            Ok(Account::SignedIn(payer)) => (Some(true), Some(payer.as_str())),
            Ok(Account::SignedOut) => (Some(false), None),
            Ok(Account::Unknown) | Err(_) => (None, None),
        };
        advice.extend((is_signed_in == Some(false)).then(|| format!("{name} is not signed in: {}.", kind.sign_in)));
        let held_by = found.as_ref().ok().map(|(cli, ..)| read_only_hold(cli, registry.env, sandbox));
        let reading = quota::load(home, name);
        advice.extend(reading.as_ref().map(|reading| quota_line(name, reading)));
        match &found {
            Ok((_, version, _)) => {
                let payer = payer.unwrap_or(if is_signed_in.is_some() { "not signed in" } else { "not told" });
                rows.push(
                    [name, version.as_str(), payer, cost, &spent(name), held_by.unwrap_or_default()]
                        .map(String::from)
                        .to_vec(),
                );
            }
            Err(_)
                if only.is_none()
                    && context.settings.for_harness(&[name]).command.is_empty()
                    && !registry.is_present(name) =>
            {
                absent.push(*name)
            }
            Err(fault) => advice.push(fault.clone()),
        }
        let version = found.as_ref().ok().map(|(_, version, _)| version);
        let spend = totals.get(*name).map(|(_, spend)| spend);
        facts.push(json!({
            "name": name, "version": version, "verified": kind.is_verified && unchecked.is_none(), "cost": cost,
            "context": abilities.tells_context, "spend": spend, "signedIn": is_signed_in, "payer": payer,
            "readOnlyHeldBy": held_by, "quota": reading.map(|reading| reading.quotas),
        }));
    }

    let total: Spend = totals.values().map(|(_, spend)| *spend).sum();
    let limit =
        context.settings.harness_runs_at_once().map_or("no limit".to_owned(), |limit| format!("at most {limit}"));
    let (untrusted, unapplied) = (context.agents.untrusted_count(), context.call.worktrees().list().len());
    let (disk_bytes, copy_bytes) = measuring.await.unwrap_or_default();
    let overview = [
        Some(format!(
            "Default: {} {}. Try `/delegate review`, or see `/delegate help`.",
            context.default_harness(),
            context.default_mode()
        )),
        Some(sandbox_line(sandbox)),
        context.settings.hosts.keys().next().map(|first| {
            let hosts = context.settings.hosts.keys().cloned().collect::<Vec<_>>().join(", ");
            format!("Hosts: {hosts}. `/delegate status {first}` checks one.")
        }),
        absent.first().map(|first| {
            format!("Not installed: {}. `/delegate status {first}` says how to get one.", absent.join(", "))
        }),
        Some(match context.call.trust() {
            Trust::Trusted => "This project is trusted.".to_owned(),
            _ if untrusted == 0 => {
                "This project is not trusted. `/trust` lets runs load its hooks and settings.".to_owned()
            }
            _ => format!(
                "This project is not trusted. `/trust` loads its {}, hooks and settings.",
                text::count(untrusted, "agent")
            ),
        }),
        (unapplied > 0)
            .then(|| format!("{} to apply or discard: see `/delegate worktrees`.", text::count(unapplied, "worktree"))),
        Some(context.call.engine.harness_runs())
            .filter(|live| *live > 0)
            .map(|live| format!("Live harness runs: {live}, {limit}.")),
        (!totals.is_empty())
            .then(|| format!("Spent in all: {}; on subagents: {}.", total.cost_text(), spent(history::SUBAGENT))),
        (disk_bytes > 0).then(|| {
            let (all, copies) = (text::size(disk_bytes), text::size(copy_bytes));
            format!("Disk in use: {all} for all projects, of which worktrees take {copies} until you apply or discard them. `/delegate prune` frees what is old.")
        }),
    ];
    let table = if rows.len() > 1 { text::table(rows) } else { String::new() };
    let page = format!(
        "{table}\n{}",
        bullets(advice.into_iter().chain(context.warnings()).chain(overview.into_iter().flatten()))
    );
    Reply::page(&page)
        .with("harnesses", facts)
        .with("totalCostUsd", total.usd)
        .with("sandbox", sandbox)
        .with("diskBytes", disk_bytes)
}
