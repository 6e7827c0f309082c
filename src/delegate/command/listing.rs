//! The modes, for a person (`list`, `help`) and for a model (`delegate_modes`). Neither starts a process.

use serde_json::{Value, json};

use crate::harness;
use crate::plan::PlanContext;
use crate::plan::agents::modes::{Entry, Source};
use crate::plan::agents::{Access, AgentDef};
use crate::plan::resolve::tier_of;
use crate::plan::targets::check_name;
use crate::render::Reply;
use crate::run::{Permission, Refusal, text};

const MODES_PER_SOURCE: usize = 50;
const DESCRIPTION_CHARS: usize = 160;

const HELP: &str = "\
`/delegate [harness] [mode] [flags] <task>`

The harness is a name, a comma list or `all`; each has a command of its own too, such as `/codex`.

| Flag | Meaning |
|---|---|
| `--scope=` | `diff`, `diff:<ref>`, `pr`, or paths |
| `--pr=` | A pull request's number or URL |
| `--model=` `--thinking=` | The harness's model and effort |
| `--budget=` `--timeout=` | Dollars and seconds |
| `--verify=` | A command that checks the work |
| `--add-dir=` | One more folder; may be repeated |
| `--resume=` | A session or a fan-out to continue |
| `--worktree` | Work in a private copy |
| `--background` | Show no overlay |
| `--allow-dangerous` | Run without restrictions, after consent |
| `--json` | Under `pi -p`, print JSON |

Subcommands: `status`, `list`, `watch`, `history`, `rerun`, `config`, `config init`, `worktrees`, `diff <id>`, \
`apply <id>`, `undo [id]`, `update <id>`, `discard <id>`.";

struct Mode<'a> {
    name: &'a str,
    /// By harness: the copy that counts.
    copies: Vec<(String, &'a Entry, &'a AgentDef)>,
}

impl Mode<'_> {
    fn first(&self) -> (&Entry, &AgentDef) {
        (self.copies[0].1, self.copies[0].2)
    }

    fn varies(&self) -> bool {
        self.copies.iter().any(|(_, _, template)| *template != self.first().1)
    }
}

fn modes<'a>(context: &'a PlanContext, only: Option<&str>) -> Result<Vec<Mode<'a>>, Refusal> {
    only.map(|name| check_name(context, name)).transpose()?;
    let registry = context.registry();
    let harnesses: Vec<_> =
        registry.names().into_iter().filter(|name| only.is_none_or(|only| only == *name)).map(String::from).collect();
    let copy = |name, harness: &String| {
        context
            .modes
            .find(name, std::slice::from_ref(harness))
            .ok()
            .map(|(entry, template)| (harness.clone(), entry, template))
    };
    let mode = |name| Mode { name, copies: harnesses.iter().filter_map(|harness| copy(name, harness)).collect() };
    Ok(context.modes.names().into_iter().map(mode).filter(|mode| !mode.copies.is_empty()).collect())
}

fn access(template: &AgentDef) -> String {
    match &template.access {
        Access::Own => "pi's own".to_owned(),
        Access::Tier(tier) => tier.to_string(),
        Access::Native(mode) => format!("native {mode}"),
    }
}

fn table(context: &PlanContext, modes: &[Mode]) -> String {
    let row = |mode: &Mode| {
        let (entry, template) = mode.first();
        let with = |wanted: &dyn Fn(&AgentDef) -> bool| {
            mode.copies
                .iter()
                .filter(|(_, _, copy)| wanted(copy))
                .map(|(harness, ..)| harness.as_str())
                .collect::<Vec<_>>()
                .join(", ")
        };
        let remarks = [
            Some(text::one_line(&template.description, DESCRIPTION_CHARS)),
            (entry.harness.is_some() && !mode.varies()).then(|| format!("(for {})", with(&|_| true))),
            mode.varies().then(|| format!("(differs for {})", with(&|copy| copy != template))),
            template.verify.as_ref().map(|_| "(verifies)".to_owned()),
            mode.name.eq_ignore_ascii_case(context.default_mode()).then(|| "(default)".to_owned()),
        ];
        let source = json!(entry.source).as_str().unwrap_or_default().to_owned();
        vec![
            mode.name.to_owned(),
            access(template),
            source,
            remarks.into_iter().flatten().collect::<Vec<_>>().join(" "),
        ]
    };
    text::table(
        [["mode", "permission", "from", "purpose"].map(String::from).into()].into_iter().chain(modes.iter().map(row)),
    )
}

pub fn bullets(lines: impl IntoIterator<Item = String>) -> String {
    lines.into_iter().map(|line| format!("\n- {}", text::one_line(&line, 1000))).collect()
}

pub fn help(context: &PlanContext) -> String {
    format!(
        "{HELP}\n\nHarnesses: {}\n\nModes: {}",
        context.registry().names().join(", "),
        context.modes.names().join(", ")
    )
}

pub fn list(context: &PlanContext, only: Option<&str>) -> Result<Reply, Refusal> {
    let modes = modes(context, only)?;
    let own: std::collections::BTreeSet<_> =
        modes.iter().flat_map(|mode| &mode.copies).flat_map(|(_, entry, _)| entry.warnings()).collect();
    let page = format!("{}\n{}", table(context, &modes), bullets(context.warnings().into_iter().chain(own)));
    Ok(Reply::page(page.trim_end()).with("modes", modes.iter().map(facts).collect::<Vec<_>>()))
}

/// It shows no body, default text, verify command or path.
pub fn list_modes(context: &PlanContext, only: Option<&str>) -> Result<Reply, Refusal> {
    let only = only.map(|name| name.trim().to_lowercase()).filter(|name| !name.is_empty());
    let mut all = modes(context, only.as_deref())?;
    all.sort_by_key(|mode| (mode.first().0.source as u8, mode.name));
    let (mut shown, mut omitted_by_source, total) = (Vec::new(), json!({}), all.len());
    for source in [Source::Builtin, Source::User, Source::Project] {
        let of_source: Vec<_> = all.extract_if(.., |mode| mode.first().0.source == source).collect();
        omitted_by_source[json!(source).as_str().unwrap_or_default()] =
            json!(of_source.len().saturating_sub(MODES_PER_SOURCE));
        shown.extend(of_source.into_iter().take(MODES_PER_SOURCE));
    }
    let (registry, omitted) = (context.registry(), total - shown.len());
    let remarks = [
        Some(format!("Installed: {}. Default: {}.", context.installed().join(", "), context.default_harness())),
        (omitted > 0).then(|| format!("{omitted} more modes are not listed.")),
        (context.modes.skipped_count() > 0)
            .then(|| "The project's own modes are not listed, because it is not trusted.".to_owned()),
    ];
    let harnesses: Vec<_> =
        registry.names().into_iter().map(|name| json!({"name": name, "onPath": registry.is_present(name)})).collect();
    Ok(Reply::saying(format!("{}\n{}", table(context, &shown), bullets(remarks.into_iter().flatten())))
        .with("trusted", context.call.is_trusted())
        .with("omitted", omitted)
        .with("omittedBySource", omitted_by_source)
        .with("harnesses", harnesses)
        .with("defaultHarness", context.default_harness())
        .with("defaultMode", context.default_mode())
        .with("modes", shown.iter().map(facts).collect::<Vec<_>>()))
}

fn facts(mode: &Mode) -> Value {
    let template = mode.first().1;
    let availability = mode.copies.iter().map(|(name, entry, copy)| {
        let tier = tier_of(copy, harness::kind_named(name)).map_or(Permission::Danger, |(tier, _)| tier);
        json!({"harness": name, "tier": tier, "requiresAllowDangerous": tier == Permission::Danger, "source": entry.source})
    });
    json!({
        "name": mode.name,
        "description": text::one_line(&template.description, DESCRIPTION_CHARS),
        "model": template.model,
        "availability": availability.collect::<Vec<_>>(),
        "variesByHarness": mode.varies(),
        "hasDefaultTask": template.default_task.is_some(),
        "hasDefaultScope": template.default_scope.is_some(),
        "hasVerify": template.verify.is_some(),
        "defaultHarnesses": template.harnesses,
        "timeoutSec": template.timeout_sec,
        "warnings": template.warnings,
    })
}
