//! The agents, for a person (`list`) and for a model (`delegate_modes`). Neither starts a process or asks for trust.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::delegate::changes::bullets;
use crate::harness;
use crate::plan::PlanContext;
use crate::plan::agents::{Access, AgentDef, Entry, Format, Source};
use crate::plan::targets::{check_name, split_member};
use crate::render::{Choice, Reply, ReplyKind};
use crate::run::{PI_HARNESS, Permission, Refusal, slips, text};

const MODES_PER_SOURCE: usize = 50;
const LISTED_AGENTS: usize = 100;
const DESCRIPTION_CHARS: usize = 160;
const PURPOSE_CHARS: usize = 100;

struct Mode<'a> {
    /// With its format before it, if another agent has the plain one.
    name: String,
    /// By harness: the copy that counts.
    copies: Vec<(String, &'a Entry, &'a AgentDef)>,
}

impl Mode<'_> {
    fn first(&self) -> (&Entry, &AgentDef) {
        (self.copies[0].1, self.copies[0].2)
    }

    fn varies(&self) -> bool {
        self.copies.iter().any(|(_, entry, template)| entry.path != self.first().0.path && *template != self.first().1)
    }
}

/// Those that can be used now: ours first.
fn modes<'a>(context: &'a PlanContext, only: Option<&str>) -> Result<Vec<Mode<'a>>, Refusal> {
    only.map(|name| check_name(context, name)).transpose()?;
    let (registry, agents) = (context.registry(), &context.agents);
    let harnesses: Vec<_> =
        registry.names().into_iter().filter(|name| only.is_none_or(|only| only == *name)).map(String::from).collect();
    let of_template = |name: &'a str| {
        let copy = |harness: &String| {
            let entry =
                agents.templates_named(name).into_iter().find(|entry| entry.serves(std::slice::from_ref(harness)))?;
            Some((harness.clone(), entry, entry.agent.as_ref().ok()?))
        };
        Mode { name: name.into(), copies: harnesses.iter().filter_map(copy).collect() }
    };
    let mut modes: Vec<_> = agents.mode_names().into_iter().map(of_template).collect();
    let mut formats_by_name: HashMap<_, Vec<_>> = HashMap::new();
    for entry in agents.all().filter(|entry| agents.is_usable(entry)) {
        let formats = formats_by_name.entry(slips::plain(&entry.name)).or_default();
        if let Some(agent) =
            entry.agent.as_ref().ok().filter(|_| entry.format != Format::Template && !formats.contains(&entry.format))
        {
            let name = if formats.is_empty() { entry.name.clone() } else { entry.qualified_name() };
            modes
                .push(Mode { name, copies: harnesses.iter().map(|harness| (harness.clone(), entry, agent)).collect() });
        }
        formats.push(entry.format);
    }
    modes.retain(|mode| !mode.copies.is_empty());
    Ok(modes)
}

fn access(agent: &AgentDef) -> String {
    let tier_on = |name| agent.tier_on(harness::kind_named(name)).map(|(tier, _)| tier.to_string()).unwrap_or_default();
    match (&agent.access, &agent.tools) {
        (Access::Native(mode), _) => format!("native {mode}"),
        (Access::Own, Some(tools)) if !tools.only_reads() && tier_on("codex") == "readonly" => {
            "edit as a subagent, readonly on a CLI".into()
        }
        _ => tier_on(PI_HARNESS),
    }
}

fn origin(entry: &Entry) -> String {
    if entry.format == Format::Template {
        entry.source.to_string()
    } else {
        format!("{} {}", entry.source, entry.format)
    }
}

fn table(context: &PlanContext, modes: &[Mode]) -> String {
    let row = |mode: &Mode| {
        let (entry, agent) = mode.first();
        let with = |wanted: &dyn Fn(&AgentDef) -> bool| {
            let copies = mode.copies.iter().filter(|(_, _, copy)| wanted(copy));
            copies.map(|(harness, ..)| harness.as_str()).collect::<Vec<_>>().join(", ")
        };
        let remarks = [
            Some(text::one_line(
                &agent.description,
                if agent.ignored.is_empty() { DESCRIPTION_CHARS } else { PURPOSE_CHARS },
            )),
            (entry.harness.is_some() && !mode.varies()).then(|| format!("(for {})", with(&|_| true))),
            mode.varies().then(|| format!("(differs for {})", with(&|copy| copy != agent))),
            agent.verify.as_ref().map(|_| "(verifies)".to_owned()),
            mode.name.eq_ignore_ascii_case(context.default_mode()).then(|| "(default)".to_owned()),
            (!agent.ignored.is_empty()).then(|| format!("(not honoured: {})", agent.ignored.join(", "))),
        ];
        vec![
            mode.name.clone(),
            access(agent),
            origin(entry),
            remarks.into_iter().flatten().collect::<Vec<_>>().join(" "),
        ]
    };
    text::table(
        [["mode", "permission", "from", "purpose"].map(String::from).into()].into_iter().chain(modes.iter().map(row)),
    )
}

/// With `find`, only the agents that match those words, best first.
pub fn list(context: &PlanContext, only: Option<&str>, find: Option<&str>) -> Result<Reply, Refusal> {
    let (agents, mut modes) = (&context.agents, modes(context, only)?);
    if let Some(words) = find {
        let rank: HashMap<_, _> = agents.search(words).into_iter().map(|entry| &entry.name).zip(0..).collect();
        modes.retain(|mode| rank.contains_key(&mode.first().0.name));
        modes.sort_by_key(|mode| rank[&mode.first().0.name]);
    }
    let (shown, hidden) = modes.split_at(modes.len().min(LISTED_AGENTS));
    let of_lines = |mode: &Mode| {
        let entries =
            mode.copies.iter().map(|(_, entry, agent)| entry.warnings().into_iter().take(agent.warnings.len()));
        entries.flatten().collect::<std::collections::BTreeSet<_>>()
    };
    let broken = agents
        .all()
        .filter(|entry| entry.format != Format::Template && agents.is_usable(entry))
        .filter_map(Entry::fault);
    let untrusted: Vec<_> =
        agents.all().filter(|entry| !agents.is_usable(entry)).map(|entry| entry.name.clone()).collect();
    let remarks = [
        (!hidden.is_empty()).then(|| {
            format!("{} more are not listed. Search them with `/delegate list --find=<words>`.", hidden.len())
        }),
        (!untrusted.is_empty()).then(|| {
            format!(
                "The project is not trusted, so these of its agents ask for that when you first use one: {}.",
                text::listed(&untrusted, untrusted.len())
            )
        }),
    ];
    let unknown_harness = |mode: &Mode| {
        let fault = mode.first().1.harnesses.iter().find_map(|name| check_name(context, split_member(name).0).err())?;
        Some(format!("The agent {} cannot run: {}", mode.name, fault.message))
    };
    let remarks =
        remarks.into_iter().flatten().chain(context.warnings()).chain(shown.iter().filter_map(unknown_harness));
    let remarks = bullets(remarks.chain(broken.take(LISTED_AGENTS)));
    let table = if shown.is_empty() { "No agent matches.".to_owned() } else { table(context, shown) };
    let page = format!("{table}\n{remarks}{}", bullets(shown.iter().flat_map(of_lines)));
    let reply = Reply::page(page.trim_end()).with("modes", modes.iter().map(facts).collect::<Vec<_>>());
    let (title, choices) = (text::count(modes.len(), "agent"), modes.iter().map(choice).collect());
    Ok(if modes.is_empty() {
        reply
    } else {
        reply.of_kind(ReplyKind::Choices { title, choices, remarks: text::clean(&remarks).into() })
    })
}

fn choice(mode: &Mode) -> Choice {
    let (entry, agent) = mode.first();
    let facts =
        [Some(access(agent)), Some(origin(entry)), agent.model.clone()].into_iter().flatten().collect::<Vec<_>>();
    let lines = [
        Some(text::one_line(&agent.description, DESCRIPTION_CHARS)),
        agent.tool_names().map(|tools| format!("Tools: {}", tools.join(", "))),
        (!agent.ignored.is_empty()).then(|| format!("Not honoured: {}", agent.ignored.join(", "))),
    ];
    let file = (entry.source != Source::Builtin).then(|| entry.path.display().to_string());
    Choice {
        label: text::one_line(&format!("{} · {}", mode.name, facts.join(" · ")), 200),
        detail: text::clean(
            &lines.into_iter().flatten().chain(agent.warnings.clone()).chain(file).collect::<Vec<_>>().join("\n"),
        )
        .into(),
        file: None,
    }
}

/// It shows no body, default text, verify command or path.
pub fn list_modes(context: &PlanContext, only: Option<&str>) -> Result<Reply, Refusal> {
    let only = only.map(|name| name.trim().to_lowercase()).filter(|name| !name.is_empty());
    let mut all = modes(context, only.as_deref())?;
    all.sort_by_key(|mode| (mode.first().0.source as u8, mode.first().0.format != Format::Template, mode.name.clone()));
    let (mut shown, mut omitted_by_source, total) = (Vec::new(), json!({}), all.len());
    for source in [Source::Builtin, Source::User, Source::Project] {
        let of_source: Vec<_> = all.extract_if(.., |mode| mode.first().0.source == source).collect();
        omitted_by_source[source.to_string()] = json!(of_source.len().saturating_sub(MODES_PER_SOURCE));
        shown.extend(of_source.into_iter().take(MODES_PER_SOURCE));
    }
    let (registry, omitted) = (context.registry(), total - shown.len());
    let remarks = [
        Some(format!("Installed: {}. Default: {}.", context.installed().join(", "), context.default_harness())),
        (omitted > 0).then(|| format!("{omitted} more modes are not listed.")),
        (context.agents.untrusted_count() > 0)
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
        let tier = copy.tier_on(harness::kind_named(name)).map_or(Permission::Danger, |(tier, _)| tier);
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
        "format": template.format,
        "notHonoured": template.ignored,
    })
}
