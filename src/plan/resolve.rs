//! What a request comes to for one harness, once the template, the settings and the defaults apply.

use std::path::PathBuf;
use std::time::Duration;

use super::context::PlanContext;
use super::request::Order;
use super::scope::Scope;
use super::targets::Member;
use super::template::{Access, Template};
use crate::engine::{self, isolated};
use crate::harness::{self, Cli};
use crate::run::{Asked, Isolation, PI_HARNESS, Permission, Refusal, RunSpec, WorkerKind, limits, text};
use crate::workspace::reach::{self, Reach};

const MODEL_CHARS: usize = 200;
/// pi-harness-delegate gave these to every harness, although they meant Claude's models.
const TIER_ALIASES: [&str; 3] = ["economy", "balanced", "max"];

pub struct ResolvedRun {
    pub cli: Cli,
    pub spec: RunSpec,
    pub permission: Permission,
    pub template: Template,
    /// The resumed session has this mode's instructions already.
    pub knows_mode: bool,
    pub scope: Scope,
    pub readable: Vec<PathBuf>,
    /// Added folders outside the workspace that no person named.
    pub unapproved_dirs: Vec<PathBuf>,
    pub notes: Vec<String>,
}

impl ResolvedRun {
    pub fn settle(context: &PlanContext, order: &Order, member: &Member, is_fanout: bool) -> Result<Self, Refusal> {
        let (Member { cli, resume, earlier }, request) = (member, &order.request);
        let mode = request
            .mode
            .as_deref()
            .or(earlier.as_ref().map(|earlier| earlier.mode.as_str()))
            .unwrap_or(context.default_mode());
        let (mut notes, template) = match &order.template {
            Some(template) => (Vec::new(), template),
            None => {
                let is_configured = request.mode.is_none() && context.settings.default_mode.as_deref() == Some(mode);
                let source = if is_configured { " It is the setting delegate.defaultMode." } else { "" };
                let found = context.modes.find(mode, &cli.names);
                let (entry, template) =
                    found.map_err(|refusal| Refusal { message: refusal.message + source, ..refusal })?;
                (entry.warnings(), template)
            }
        };
        let (permission, native) = access(order, template, member)?;

        let has_task = !request.task.trim().is_empty();
        let task = template.default_task.clone().filter(|_| !has_task).unwrap_or(request.task.clone());
        Refusal::check_prompt("task", &task)?;
        let scope = Scope::of(request, template.default_scope.as_deref(), has_task, resume.is_some(), &mut notes)?;
        let (add_dirs, unapproved_dirs) = added_folders(context, order, template, member, permission)?;

        let worker = WorkerKind::Harness { name: cli.name.clone(), mode: template.name.clone(), permission, native };
        let spec = RunSpec {
            model: model(context, order, template, member, &mut notes)?,
            thinking: thinking(context, order, template, member, &mut notes)?,
            resume: resume.clone(),
            budget_usd: budget(order, template.max_budget_usd.or(cli.settings.max_budget_usd), &mut notes)?,
            timeout_ms: Some(timeout(order, template, cli, permission, &mut notes)?.as_millis() as u64),
            add_dirs,
            verify: order.verify.clone().or_else(|| template.verify.clone()),
            asked: Asked {
                by_person: order.by_person,
                scope: request.scope.clone(),
                pr: request.pr.clone(),
                add_dirs: [&order.typed.add_dirs[..], &order.suggested.add_dirs].concat(),
                model: request.model.clone(),
                budget_usd: order.typed.budget_usd.or(order.suggested.budget_usd),
                timeout_sec: order.typed.timeout_sec.or(order.suggested.timeout_sec),
            },
            ..RunSpec::new(worker, task, context.caller.cwd.clone())
        };
        if let Some(check) =
            earlier.as_ref().and_then(|earlier| earlier.verify.as_ref()).filter(|_| spec.verify.is_none())
        {
            let check = text::one_line(check, 200);
            notes.push(format!(
                "The last run's check, `{check}`, was not run again. The user repeats it with --verify."
            ));
        }
        Ok(Self {
            cli: cli.clone(),
            spec: isolated(spec, isolation(context, order, member, is_fanout && permission != Permission::Readonly)?),
            permission,
            template: template.clone(),
            knows_mode: earlier.as_ref().is_some_and(|earlier| earlier.knows(&template.name, &template.body)),
            scope,
            readable: earlier.iter().flat_map(|earlier| earlier.readable.clone()).collect(),
            unapproved_dirs,
            notes,
        })
    }
}

/// The tier of a template on a harness, and its native mode. `None` for a native mode that we do not know.
pub fn tier_of(template: &Template, kind: &harness::Harness) -> Option<(Permission, Option<String>)> {
    match &template.access {
        Access::Tier(tier) => Some((*tier, None)),
        Access::Native(mode) => kind
            .native_modes
            .iter()
            .find(|(known, _)| known.eq_ignore_ascii_case(mode))
            .map(|(known, tier)| (*tier, Some(known.to_string()))),
    }
}

fn access(
    order: &Order,
    template: &Template,
    Member { cli, earlier, .. }: &Member,
) -> Result<(Permission, Option<String>), Refusal> {
    let (name, is_allowed) = (&template.name, order.request.allow_dangerous == Some(true));
    let consent = if order.by_person { "--allow-dangerous" } else { "allowDangerous" };
    let (tier, native) = match (tier_of(template, cli.kind), &template.access) {
        (None, Access::Native(mode)) if is_allowed && !matches!(cli.name.as_str(), PI_HARNESS | "amp") => {
            return Ok((Permission::Danger, Some(mode.clone())));
        }
        _ if is_allowed => return Ok((Permission::Danger, None)),
        (Some((Permission::Danger, _)), _) => {
            return Err(Refusal::no_consent(format!(
                "The mode {name:?} runs without restrictions, so it needs {consent}."
            )));
        }
        (Some(known), _) => known,
        (None, access) => {
            let mode = if let Access::Native(mode) = access { text::one_line(mode, 60) } else { String::new() };
            return Err(Refusal::no_consent(format!(
                "The mode {name:?} has the permission {mode:?}, which is neither readonly, edit or danger nor a known safe mode of {}. Correct the template, or pass it on as written with {consent}.",
                cli.title
            )));
        }
    };
    // Naming a mode is the way to continue a review as a fix.
    let before = order
        .widest
        .or(earlier.as_ref().filter(|_| order.request.mode.is_none()).and_then(|earlier| earlier.permission));
    match before.filter(|before| tier > *before) {
        Some(before) => Err(Refusal::no_consent(format!(
            "That run was {before}, and the mode {name:?} is now {tier}. Name the mode if that is meant."
        ))),
        None => Ok((tier, native)),
    }
}

fn model(
    context: &PlanContext,
    order: &Order,
    template: &Template,
    Member { cli, earlier, .. }: &Member,
    notes: &mut Vec<String>,
) -> Result<Option<String>, Refusal> {
    let aliased = |name: &String| {
        let built_in =
            || cli.kind.model_aliases.iter().find(|(alias, _)| alias == name).map(|(_, model)| model.to_string());
        cli.settings.model_aliases.get(name).cloned().or_else(built_in).unwrap_or_else(|| name.clone())
    };
    let kept = earlier.as_ref().and_then(|earlier| earlier.model.clone());
    let configured = || template.model.as_ref().or(cli.settings.model.as_ref()).map(aliased);
    let mut model = order.request.model.as_ref().map(aliased).or(kept).or_else(configured);
    if let Some(alias) = model.take_if(|model| TIER_ALIASES.contains(&model.as_str())) {
        let (title, name) = (&cli.title, &cli.name);
        notes.push(format!("{title} has no model {alias:?}, so it used its default. Define one in delegate.harnesses.{name}.modelAliases."));
    }
    match model {
        Some(model) if model.starts_with('-') || model.len() > MODEL_CHARS || model.contains(char::is_control) => {
            Err(Refusal::invalid(format!("{:?} is not a model name.", text::one_line(&model, 60))))
        }
        model if cli.name == PI_HARNESS => {
            context.caller.models.clone().unwrap_or_default().resolve(model.as_deref()).map(Some)
        }
        model => Ok(model),
    }
}

fn thinking(
    context: &PlanContext,
    order: &Order,
    template: &Template,
    Member { cli, earlier, .. }: &Member,
    notes: &mut Vec<String>,
) -> Result<Option<String>, Refusal> {
    let asked = engine::thinking_level(order.request.thinking.as_deref())?;
    let level = asked.or_else(|| earlier.as_ref()?.thinking.clone()).or_else(|| template.thinking.clone());
    match level.as_deref().map(|level| (level, (cli.kind.thinking)(level))) {
        Some((level, None)) => {
            notes.push(format!("{} does not support thinking {level:?}, so it was left out.", cli.title))
        }
        Some((level, Some(nearest))) if nearest != level => {
            notes.push(format!("{} has no thinking {level:?}, so it got {nearest:?}.", cli.title))
        }
        _ => {}
    }
    Ok(level.or_else(|| context.caller.models.as_ref().filter(|_| cli.name == PI_HARNESS)?.thinking.clone()))
}

/// A typed limit replaces the configured one; a suggested one can only lower it.
fn limited(typed: Option<f64>, suggested: Option<f64>, configured: Option<f64>) -> (Option<f64>, bool) {
    let was_refused =
        typed.is_none() && suggested.zip(configured).is_some_and(|(suggested, configured)| suggested > configured);
    (typed.or(suggested.into_iter().chain(configured).reduce(f64::min)), was_refused)
}

fn budget(order: &Order, configured: Option<f64>, notes: &mut Vec<String>) -> Result<Option<f64>, Refusal> {
    let (typed, suggested) = (order.typed.budget_usd, order.suggested.budget_usd);
    if let Some(usd) = typed.or(suggested).filter(|usd| !(*usd > 0.0 && usd.is_finite())) {
        return Err(Refusal::invalid(format!(
            "The budget must be above 0 dollars, not {usd}. Leave it out for the default."
        )));
    }
    let (usd, was_refused) = limited(typed, suggested, configured);
    notes.extend(
        usd.filter(|_| was_refused)
            .map(|cap| format!("The budget stayed at ${cap}: a tool call cannot raise delegate.maxBudgetUsd.")),
    );
    Ok(usd)
}

fn timeout(
    order: &Order,
    template: &Template,
    cli: &Cli,
    permission: Permission,
    notes: &mut Vec<String>,
) -> Result<Duration, Refusal> {
    let (typed, suggested) = (order.typed.timeout_sec, order.suggested.timeout_sec);
    if let Some(seconds) = typed.or(suggested).filter(|seconds| !limits::TIMEOUT_SECONDS.contains(seconds)) {
        return Err(Refusal::invalid(format!("The timeout must be 10 to 7200 seconds, not {seconds}.")));
    }
    let usual = if permission == Permission::Readonly { limits::READ_ONLY_TIMEOUT } else { limits::WRITING_TIMEOUT };
    let configured =
        template.timeout_sec.or(cli.settings.timeout_ms.map(|ms| ms as f64 / 1000.0)).unwrap_or(usual.as_secs_f64());
    let (seconds, was_refused) = limited(typed, suggested, Some(configured));
    notes.extend(
        was_refused
            .then(|| format!("The timeout stayed at {configured} s: a tool call cannot raise delegate.timeoutMs.")),
    );
    Ok(Duration::from_secs_f64(seconds.unwrap_or(configured)))
}

/// All of them, and those that need approval.
fn added_folders(
    context: &PlanContext,
    order: &Order,
    template: &Template,
    member: &Member,
    permission: Permission,
) -> Result<(Vec<PathBuf>, Vec<PathBuf>), Refusal> {
    let cwd = &context.caller.cwd;
    let resolve = |name: &String| {
        let path = harness::in_home(name.trim(), &context.caller.env).unwrap_or_else(|| cwd.join(name.trim()));
        let missing = || Refusal::invalid(format!("The added folder {:?} does not exist.", text::one_line(name, 200)));
        reach::resolved(&path).filter(|path| path.is_dir()).ok_or_else(missing)
    };
    let mut folders: Vec<_> = member.earlier.iter().flat_map(|earlier| earlier.add_dirs.clone()).collect();
    // Consent to read a folder is none to write there.
    let was_read_only = member.earlier.as_ref().is_some_and(|earlier| earlier.permission == Some(Permission::Readonly));
    let mut unapproved = if was_read_only && permission != Permission::Readonly && !order.by_person {
        folders.clone()
    } else {
        Vec::new()
    };
    let approved = template.add_dirs.iter().chain(&order.typed.add_dirs).map(|name| (name, true));
    for (name, is_approved) in approved.chain(order.suggested.add_dirs.iter().map(|name| (name, false))) {
        let folder = resolve(name)?;
        let reach = reach::of_path(&folder, &[cwd]);
        // One inside adds nothing, and would lead a run out of its worktree.
        if reach != Reach::Inside && !folders.contains(&folder) {
            unapproved.extend((!is_approved).then(|| folder.clone()));
            folders.push(folder);
        }
    }
    if unapproved.len() > limits::ADDED_FOLDERS {
        return Err(Refusal::over_limit(format!(
            "addDirs is over the limit of {} folders outside the workspace.",
            limits::ADDED_FOLDERS
        )));
    }
    Ok((folders, unapproved))
}

fn isolation(
    context: &PlanContext,
    order: &Order,
    member: &Member,
    writes_in_a_fanout: bool,
) -> Result<Option<Isolation>, Refusal> {
    let kept = order.isolation.clone().or_else(|| member.earlier.as_ref()?.isolation.clone());
    if kept.is_some() || !(writes_in_a_fanout || order.request.worktree == Some(true)) {
        return Ok(kept);
    }
    let why = if writes_in_a_fanout { "A fan-out that can write needs a worktree for each member. " } else { "" };
    let made = match member.resume {
        Some(_) => Err(Refusal::invalid(
            "A session stays in the folder where it began, so it cannot move to a worktree. Start a new run.",
        )),
        None => context.engine.new_worktree(context.caller),
    };
    made.map(Some).map_err(|refusal| Refusal { message: format!("{why}{}", refusal.message), ..refusal })
}

#[cfg(test)]
mod tests {
    use super::super::request::DelegateRequest;
    use super::*;

    #[test]
    fn only_a_person_can_raise_the_budget() {
        let settle = |max_budget_usd, by_person| {
            budget(
                &Order::new(DelegateRequest { max_budget_usd, ..Default::default() }, by_person),
                Some(1.0),
                &mut Vec::new(),
            )
        };
        assert_eq!(settle(Some(5.0), false), Ok(Some(1.0)));
        assert_eq!(settle(Some(0.5), false), Ok(Some(0.5)));
        assert_eq!(settle(Some(5.0), true), Ok(Some(5.0)));
        assert_eq!(settle(None, false), Ok(Some(1.0)));
        assert_eq!(settle(Some(0.0), false), Ok(Some(1.0)));
        assert!([0.0, -1.0, f64::NAN].iter().all(|usd| settle(Some(*usd), true).is_err()));
    }
}
