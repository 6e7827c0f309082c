//! What a request comes to for one harness, once the agent's definition, the settings and the defaults apply.

use std::path::PathBuf;

use super::agents::{Access, AgentDef};
use super::assembly::{added_folder, isolated};
use super::context::PlanContext;
use super::handover::Handover;
use super::model::ModelChoice;
use super::request::{Allowances, Origin, RunRequest};
use super::scope::Scope;
use super::targets::{Member, Targets};
use crate::harness::Cli;
use crate::run::{
    Asked, Granted, Isolation, PI_HARNESS, Permission, Refusal, RunSpec, WorkerKind, limits, lowest, text,
    thinking_level,
};
use crate::store::resumable::Resumable;

#[derive(Clone)]
pub struct ResolvedRun {
    pub cli: Cli,
    pub spec: RunSpec,
    pub permission: Permission,
    pub agent: AgentDef,
    /// The resumed session has this agent's instructions already.
    pub knows_mode: bool,
    pub scope: Scope,
    pub readable: Vec<PathBuf>,
    /// Added folders outside the workspace that no person named.
    pub unapproved_dirs: Vec<PathBuf>,
    pub loads_project_config: bool,
    pub setup: Option<String>,
    pub notes: Vec<String>,
    pub template_notes: Vec<String>,
}

/// All that has a say in a run's values, and the notes on what was not taken as asked.
struct Sources<'a> {
    context: &'a PlanContext<'a>,
    request: &'a RunRequest,
    origin: &'a Origin,
    granted: Allowances,
    suggested: Allowances,
    agent: &'a AgentDef,
    cli: &'a Cli,
    earlier: Option<&'a Resumable>,
    notes: Vec<String>,
}

impl ResolvedRun {
    pub async fn of(
        context: &PlanContext<'_>,
        request: &RunRequest,
        origin: &Origin,
        Member { cli, host, model, resume, earlier, ended }: &Member,
        targets: &Targets,
        handover: &Handover,
    ) -> Result<Self, Refusal> {
        let continued = if let Origin::FollowUp(ended) = origin { Some(ended) } else { ended.as_ref() };
        let max_turns = request.max_turns.or_else(|| continued?.spec.asked.max_turns);
        let request = &RunRequest { model: model.clone().or(request.model.clone()), max_turns, ..request.clone() };
        let earlier = earlier.as_ref();
        let (mode, agent, template_notes) = match origin.agent() {
            Some(agent) => (agent.name.clone(), agent, Vec::new()),
            None => mode(context, request, cli, earlier).await?,
        };
        let (granted, suggested) = allowances(request, origin, continued.map(|ended| &*ended.spec));
        let notes = template_notes.clone();
        let mut sources = Sources { context, request, origin, granted, suggested, agent, cli, earlier, notes };
        sources.keep_to_tool_list()?;
        let (permission, native) = sources.access()?;
        let task = &request.task_for(agent);
        Refusal::check_prompt("task", task)?;
        let default_scope =
            agent.default_scope.as_deref().filter(|_| origin.reviewed().is_none() && handover.runs.is_empty());
        let scope = Scope::of(request, default_scope, resume.as_deref(), &mut sources.notes)?.with(&handover.runs);
        let (add_dirs, unapproved_dirs) = sources.added_folders(permission)?;
        if let Some(host) = host.as_ref().filter(|_| !add_dirs.is_empty()) {
            return Err(Refusal::invalid(format!(
                "Only the project goes to {host}, so a run there can have no added folders."
            )));
        }

        let worker = WorkerKind::Harness { name: cli.name.clone(), mode: mode.clone(), permission, native };
        let spec = RunSpec {
            title: earlier.and_then(|earlier| earlier.title.clone()).or_else(|| request.title.clone()),
            tools: agent.tool_names().filter(|_| cli.name == PI_HARNESS),
            max_turns: lowest([agent.max_turns, request.max_turns]),
            model: sources.model()?,
            thinking: sources.thinking()?,
            resume: resume.clone(),
            budget_usd: sources.budget_usd()?,
            timeout_ms: Some((sources.timeout_sec(permission)? * 1000.0).round() as u64),
            add_dirs,
            host: host.clone(),
            verify: sources.verify(ended.as_ref().and_then(|ended| ended.spec.own_verify())),
            asked: sources.asked(),
            assignment: origin.task().map(|task| task.assignment.clone()),
            ..RunSpec::new(worker, task.clone(), context.call.caller.cwd.clone())
        };
        let isolation = sources.isolation(&spec, targets, handover)?;
        Ok(Self {
            cli: cli.clone(),
            spec: isolated(spec, isolation),
            permission,
            agent: agent.clone(),
            knows_mode: earlier.is_some_and(|earlier| earlier.knows(&mode, &agent.instructions))
                && !context.settings.uses_pods(host.as_deref()),
            scope,
            readable: earlier.iter().flat_map(|earlier| earlier.readable.clone()).collect(),
            unapproved_dirs,
            loads_project_config: false,
            setup: None,
            notes: sources.notes,
            template_notes,
        })
    }
}

/// What is granted, and what is suggested. A continued run keeps its own, which a person can replace and a model lower.
fn allowances(request: &RunRequest, origin: &Origin, continued: Option<&RunSpec>) -> (Allowances, Allowances) {
    let (mut granted, mut suggested) = (origin.granted(request), origin.suggested(request));
    if let Some(earlier) = continued {
        let kept = |limit: Option<f64>, suggested| limit.and(lowest([limit, suggested]));
        granted.budget_usd = granted.budget_usd.or(kept(earlier.granted().budget_usd, suggested.budget_usd));
        granted.timeout_sec = granted.timeout_sec.or(kept(earlier.granted().timeout_sec, suggested.timeout_sec));
        suggested.budget_usd = suggested.budget_usd.or(earlier.asked.budget_usd);
    }
    (granted, suggested)
}

/// The mode's name and its definition for this harness, and the warnings about its template.
async fn mode<'a>(
    context: &'a PlanContext<'_>,
    request: &'a RunRequest,
    cli: &Cli,
    earlier: Option<&'a Resumable>,
) -> Result<(String, &'a AgentDef, Vec<String>), Refusal> {
    let name =
        request.mode.as_deref().or(earlier.map(|earlier| earlier.mode.as_str())).unwrap_or(context.default_mode());
    let is_configured = request.mode.is_none() && context.settings.default_mode.as_deref() == Some(name);
    let source = if is_configured { " It is the setting delegate.defaultMode." } else { "" };
    let skipped = context.ask_trust_for(name).await;
    let (entry, agent) =
        context.agents.find(name, &cli.names).map_err(|refusal| refusal.reworded(|why| why + source))?;
    Ok((context.agents.lasting_name(name, entry), agent, skipped.into_iter().chain(entry.warnings()).collect()))
}

/// A granted limit replaces the configured one, and a suggested one can only lower it. Also tells whether a
/// suggestion was turned down.
fn limited(granted: Option<f64>, suggested: Option<f64>, configured: Option<f64>) -> (Option<f64>, bool) {
    let is_higher = suggested.zip(configured).is_some_and(|(suggested, configured)| suggested > configured);
    (granted.or(lowest([suggested, configured])), granted.is_none() && is_higher)
}

impl Sources<'_> {
    /// A list of tools is enforced, or the run gets a tier inside it, or it is refused.
    fn keep_to_tool_list(&mut self) -> Result<(), Refusal> {
        let (Some(tools), name, title) = (&self.agent.tools, &self.agent.name, &self.cli.title) else { return Ok(()) };
        if self.request.allow_dangerous == Some(true) {
            return Err(Refusal::invalid(format!(
                "The agent {name} limits its tools, so it cannot run without restrictions."
            )));
        }
        if self.cli.name != PI_HARNESS && !tools.can_read() {
            return Err(Refusal::invalid(format!(
                "The agent {name} may not read files, and {title} cannot be kept from that. Run it as a subagent."
            )));
        }
        if !tools.only_reads()
            && self.agent.tier_on(self.cli.kind).is_some_and(|(tier, _)| tier == Permission::Readonly)
        {
            self.notes.push(format!("The agent {name} ran read-only, the widest tier inside its list of tools. As a subagent it has them all."));
        }
        Ok(())
    }

    fn access(&self) -> Result<(Permission, Option<String>), Refusal> {
        let (Self { agent, cli, request, .. }, name) = (self, &self.agent.name);
        let is_allowed = request.allow_dangerous == Some(true);
        let consent = if self.origin.is_person() { "--allow-dangerous" } else { "allowDangerous" };
        let (tier, native) = match (agent.tier_on(cli.kind), &agent.access) {
            _ if self.origin.reviewed().is_some() => return Ok((Permission::Readonly, None)),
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
        let of_session = self.earlier.filter(|_| request.mode.is_none()).and_then(|earlier| earlier.permission);
        match self.origin.widest().or(of_session).filter(|before| tier > *before) {
            Some(before) => Err(Refusal::no_consent(format!(
                "That run was {before}, and the mode {name:?} is now {tier}. Name the mode if that is meant."
            ))),
            None => Ok((tier, native)),
        }
    }

    fn model(&mut self) -> Result<Option<String>, Refusal> {
        if let Some(kept) =
            self.earlier.and_then(|earlier| earlier.model.clone()).filter(|_| self.request.model.is_none())
        {
            return Ok(Some(kept));
        }
        let (caller, Cli { name, kind, settings, .. }) = (&self.context.call.caller, self.cli);
        ModelChoice { caller, name, kind, settings, notes: &mut self.notes }
            .choose(self.request.model.as_deref(), Some(self.agent))
    }

    fn thinking(&mut self) -> Result<Option<String>, Refusal> {
        let (asked, title) = (thinking_level(self.request.thinking.as_deref())?, &self.cli.title);
        let level = asked.or_else(|| self.earlier?.thinking.clone()).or_else(|| self.agent.thinking.clone());
        self.notes.extend(level.as_deref().and_then(|level| match (self.cli.kind.thinking)(level) {
            None => Some(format!("{title} does not support thinking {level:?}, so it was left out.")),
            Some(nearest) => {
                (nearest != level).then(|| format!("{title} has no thinking {level:?}, so it got {nearest:?}."))
            }
        }));
        let of_parent = || self.context.call.caller.models.as_ref()?.thinking.clone();
        Ok(if self.cli.name == PI_HARNESS { level.or_else(of_parent) } else { level })
    }

    /// A template's limit replaces the setting. A controller writes its agents' files, so theirs can only lower it.
    fn configured(&self, of_agent: Option<f64>, setting: Option<f64>) -> Option<f64> {
        if self.origin.task().is_some() { lowest([of_agent, setting]) } else { of_agent.or(setting) }
    }

    fn budget_usd(&mut self) -> Result<Option<f64>, Refusal> {
        let (granted, suggested) = (self.granted.budget_usd, self.suggested.budget_usd);
        if let Some(usd) = granted.or(suggested).filter(|usd| !(*usd > 0.0 && usd.is_finite())) {
            return Err(Refusal::invalid(format!(
                "The budget must be above 0 dollars, not {usd}. Leave it out for the default."
            )));
        }
        let for_team = self.origin.task().and(self.context.settings.subagents.max_budget_usd);
        let setting = lowest([self.cli.settings.max_budget_usd, for_team]);
        let (mut usd, was_refused) = limited(granted, suggested, self.configured(self.agent.max_budget_usd, setting));
        // A session may be resumed long after, and from any pi, so its own budget only lowers today's.
        if let Some(of_session) = self.earlier.and_then(|earlier| earlier.granted_budget_usd)
            && granted.is_none()
        {
            usd = lowest([usd, Some(of_session)]);
            self.granted.budget_usd = usd;
        }
        if let Some(cap) = usd.filter(|_| was_refused) {
            self.notes.push(format!("The budget stayed at ${cap}: a tool call cannot raise delegate.maxBudgetUsd."));
        }
        Ok(usd)
    }

    fn timeout_sec(&mut self, permission: Permission) -> Result<f64, Refusal> {
        let (granted, suggested) = (self.granted.timeout_sec, self.suggested.timeout_sec);
        if let Some(seconds) = granted.or(suggested).filter(|seconds| !limits::TIMEOUT_SECONDS.contains(seconds)) {
            return Err(Refusal::invalid(format!("The timeout must be 10 to 7200 seconds, not {seconds}.")));
        }
        let usual =
            if permission == Permission::Readonly { limits::READ_ONLY_TIMEOUT } else { limits::WRITING_TIMEOUT };
        let for_team = self.origin.task().and(self.context.settings.subagents.timeout_ms);
        let setting =
            lowest([self.cli.settings.timeout_ms, for_team]).map_or(usual.as_secs_f64(), |ms| ms as f64 / 1000.0);
        let (seconds, was_refused) =
            limited(granted, suggested, self.configured(self.agent.timeout_sec, Some(setting)));
        let seconds = seconds.unwrap_or(setting);
        if was_refused {
            self.notes.push(format!("The timeout stayed at {seconds} s: a tool call cannot raise delegate.timeoutMs."));
        }
        Ok(seconds)
    }

    /// `of_run` is that of the run which is continued by its id.
    fn verify(&mut self, of_run: Option<String>) -> Option<String> {
        let verify = self.origin.verify().or(of_run).or_else(|| self.agent.verify.clone());
        if let Some(check) = self.earlier.and_then(|earlier| earlier.verify.as_ref()).filter(|_| verify.is_none()) {
            let check = text::one_line(check, 200);
            self.notes.push(format!(
                "The last run's check, `{check}`, was not run again. The user repeats it with --verify."
            ));
        }
        verify
    }

    fn asked(&self) -> Asked {
        let Self { request, granted, suggested, .. } = self;
        Asked {
            by_person: self.origin.is_person(),
            in_background: request.background == Some(true) || matches!(self.origin, Origin::FollowUp(_)),
            as_subagent: request.as_subagent,
            scope: request.scope.clone(),
            pr: request.pr.clone(),
            add_dirs: [&granted.add_dirs[..], &suggested.add_dirs].concat(),
            model: request.model.clone(),
            budget_usd: granted.budget_usd.or(suggested.budget_usd),
            timeout_sec: granted.timeout_sec.or(suggested.timeout_sec),
            max_turns: request.max_turns,
            from: None,
            granted: Some(Granted { budget_usd: granted.budget_usd, timeout_sec: granted.timeout_sec }),
        }
    }

    /// All of them, and those that need approval.
    fn added_folders(&self, permission: Permission) -> Result<(Vec<PathBuf>, Vec<PathBuf>), Refusal> {
        let mut folders: Vec<_> = self.earlier.iter().flat_map(|earlier| earlier.add_dirs.clone()).collect();
        // Consent to read a folder does not cover writing there.
        let was_read_only = self.earlier.is_some_and(|earlier| earlier.permission == Some(Permission::Readonly));
        let is_widened = was_read_only && permission != Permission::Readonly && !self.origin.is_person();
        let mut unapproved = if is_widened { folders.clone() } else { Vec::new() };
        let approved: Vec<_> = self.agent.add_dirs.iter().chain(&self.granted.add_dirs).collect();
        for name in approved.iter().copied().chain(&self.suggested.add_dirs) {
            if let Some(folder) = added_folder(self.context.call, name)?.filter(|folder| !folders.contains(folder)) {
                unapproved.extend((!approved.contains(&name)).then(|| folder.clone()));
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

    fn isolation(&self, spec: &RunSpec, targets: &Targets, handover: &Handover) -> Result<Option<Isolation>, Refusal> {
        if let Some(job) = self.origin.reviewed() {
            return Ok(job.isolation.clone().map(|copy| Isolation { is_borrowed: true, ..copy }));
        }
        let writes_in_a_fanout = targets.is_fanout && spec.permission() != Some(Permission::Readonly);
        let kept =
            self.origin.task().and_then(|task| task.isolation.clone()).or_else(|| self.earlier?.isolation.clone());
        if kept.as_ref().is_some_and(|copy| copy.is_borrowed) && !spec.is_read_only() {
            return Err(Refusal::invalid(
                "That session reads in another run's copy, so it cannot edit. Continue that run, with `from` set to this one.",
            ));
        }
        let is_new = spec.resume.is_none();
        let kept = kept.or_else(|| handover.copy.clone().filter(|_| is_new && spec.is_read_only()));
        if kept.is_some()
            || !(writes_in_a_fanout
                || spec.host.is_some()
                || self.request.worktree == Some(true)
                || is_new && self.agent.needs_worktree)
        {
            return Ok(kept);
        }
        let made = match spec.resume {
            Some(_) => Err(Refusal::invalid(
                "A session stays in the folder where it began, so it cannot move to a worktree. Start a new run.",
            )),
            None => self.context.call.new_worktree(),
        };
        let need = match spec.host {
            Some(_) => "A run on a host works in a worktree. ",
            None if writes_in_a_fanout => "A fan-out that can write needs a worktree for each member. ",
            None => "",
        };
        made.map(Some).map_err(|refusal| refusal.reworded(|why| format!("{need}{why}")))
    }
}
