//! Who gets a request: one harness, the members of a fan-out, or the sessions that it continues.

use std::sync::Arc;

use super::context::PlanContext;
use super::request::{Origin, RunRequest};
use crate::harness::Cli;
use crate::run::{Absent, Finished, PI_HARNESS, Refusal, RunId, is_hex_name, random_hex, text};
use crate::store::history::{self, Record};
use crate::store::resumable::Resumable;

pub struct Member {
    pub cli: Cli,
    /// The machine that runs it, if that is another.
    pub host: Option<String>,
    /// As in `claude:opus`.
    pub model: Option<String>,
    /// The run that it continues by its id.
    pub ended: Option<Arc<Finished>>,
    pub resume: Option<String>,
    /// How that session last ran, if that is known.
    pub earlier: Option<Resumable>,
}

#[derive(Default)]
pub struct Targets {
    pub members: Vec<Member>,
    pub absent: Vec<Absent>,
    pub is_fanout: bool,
}

pub fn is_fanout_id(id: &str) -> bool {
    is_hex_name(id, "fan_", 16)
}

pub fn new_fanout_id() -> String {
    format!("fan_{}", random_hex(16))
}

/// Without repeats and empty items. Each is a name in lower case, and may have `:` and a model after it.
pub fn harness_list(spec: &str) -> Vec<String> {
    let mut names = Vec::new();
    for name in spec.split(',').map(|item| match split_member(item.trim()) {
        (name, Some(model)) => format!("{}:{model}", name.to_lowercase()),
        (name, None) => name.to_lowercase(),
    }) {
        if !name.is_empty() && !names.contains(&name) {
            names.push(name);
        }
    }
    names
}

/// The harness, and its model if one is named.
pub fn split_member(item: &str) -> (&str, Option<&str>) {
    item.split_once(':')
        .map_or((item, None), |(name, model)| (name.trim(), Some(model.trim()).filter(|model| !model.is_empty())))
}

/// The latest record of each member, in the order of the request.
pub fn records_of_fanout(all: Vec<Record>, id: &str) -> Vec<Record> {
    let mut records: Vec<_> = all.into_iter().filter(|record| record.fanout_id.as_deref() == Some(id)).collect();
    records.sort_by_key(Record::place);
    records
}

impl Targets {
    pub async fn of(context: &PlanContext<'_>, request: &RunRequest, origin: &Origin) -> Result<Self, Refusal> {
        let named = request.harness.as_deref().map(harness_list);
        let is_several = |names: &[String]| names.len() > 1 || names.iter().any(|item| split_member(item).0 == "all");
        match (&request.resume_fanout, &request.session_id, named) {
            (_, _, Some(names)) if names.is_empty() => {
                Err(Refusal::invalid("The list of harnesses is empty. Name one, or leave it out."))
            }
            (Some(id), None, None) => Self::resuming_fanout(context, id).await,
            (Some(_), ..) => {
                Err(Refusal::invalid("A fan-out is resumed as it was. Leave out the harness and the session."))
            }
            (_, Some(_), Some(names)) if is_several(&names) => Err(Refusal::invalid(
                "A session belongs to one harness. To continue a whole fan-out, give its fan_ id.",
            )),
            (_, Some(id), names) => {
                let (named, ended) = (names.and_then(|mut names| names.pop()), ended_run(context, id).await?);
                let of_run = ended.as_ref().and_then(|ended| ended.spec.harness().map(String::from));
                let id = ended.as_ref().and_then(|ended| ended.session_id()).unwrap_or(id);
                let member = resuming(context, id, named.or(of_run), request.host.as_deref()).await?;
                Ok(Self { members: vec![Member { ended, ..member }], ..Self::default() })
            }
            (_, None, names) => {
                let names = match names {
                    Some(names) => names,
                    None => default_names(context, request).await,
                };
                let host = host_of(context, request, origin, &names).await;
                let host = host.as_deref();
                // `claude,claude` is one run, but whoever writes a list counts on its members working in copies.
                let items =
                    request.harness.iter().flat_map(|list| list.split(',')).filter(|item| !item.trim().is_empty());
                if is_several(&names) || items.count() > 1 {
                    return Ok(Self::fanning_out(context, names, host).await);
                }
                let only = names.concat();
                let (name, model) = split_member(&only);
                Ok(Self { members: vec![fresh(find(context, name, host).await?, model, host)], ..Self::default() })
            }
        }
    }

    async fn fanning_out(context: &PlanContext<'_>, items: Vec<String>, host: Option<&str>) -> Self {
        let (mut targets, registry, mut wanted) =
            (Self { is_fanout: true, ..Self::default() }, context.registry(), Vec::new());
        for (name, model) in items.iter().map(|item| split_member(item)) {
            let everyone = registry.names().into_iter().filter(|other| *other != PI_HARNESS);
            wanted.extend(if name == "all" {
                everyone.map(|name| (name, model)).collect()
            } else {
                vec![(name, model)]
            });
        }
        for (name, model) in wanted {
            let is_named = items.iter().any(|item| split_member(item).0 == name);
            // Which harnesses a host has is known only there, so `all` stands for those of this machine.
            match find(context, name, host.filter(|_| is_named || registry.is_present(name))).await {
                // `amp` and `omp` can be one program.
                Ok(cli)
                    if targets
                        .members
                        .iter()
                        .any(|other| other.cli.name == cli.name && other.model.as_deref() == model) => {}
                Ok(cli) => targets.members.push(fresh(cli, model, host)),
                Err(_) if !is_named && !registry.is_present(name) => {
                    targets.leave_out(name, &Refusal::unavailable("not installed; see /delegate status."));
                }
                Err(refusal) => {
                    let is_unknown = registry.kind_of(name).is_none();
                    targets.absent.push(Absent { is_unknown, ..absent(name, &refusal) });
                }
            }
        }
        targets
    }

    async fn resuming_fanout(context: &PlanContext<'_>, id: &str) -> Result<Self, Refusal> {
        let records = records_of_fanout(history::all(&context.call.engine.home), id);
        if records.is_empty() {
            return Err(Refusal::invalid(format!(
                "There is no record of a fan-out {:?}. See /delegate history.",
                text::one_line(id, 60)
            )));
        }
        let mut targets = Self { is_fanout: true, ..Self::default() };
        for Record { harness, session_id, .. } in records {
            let session = session_id.ok_or_else(|| Refusal::unavailable("It has no session to continue."));
            match async { resuming(context, &session?, Some(harness.clone()), None).await }.await {
                Ok(member) => targets.members.push(member),
                Err(refusal) => targets.leave_out(&harness, &refusal),
            }
        }
        Ok(targets)
    }

    pub fn leave_out(&mut self, name: &str, refusal: &Refusal) {
        self.absent.push(absent(name, refusal));
    }
}

fn absent(name: &str, refusal: &Refusal) -> Absent {
    Absent { harness: text::one_line(name, 60), is_unknown: false, why: refusal.message.clone() }
}

/// The request's, or else its agent's. A reviewer works where the job does.
async fn host_of(context: &PlanContext<'_>, request: &RunRequest, origin: &Origin, items: &[String]) -> Option<String> {
    let names: Vec<_> = items.iter().map(|item| split_member(item).0.to_owned()).collect();
    match (origin.reviewed(), origin.agent()) {
        (Some(job), _) => job.host.clone().filter(|_| names != [PI_HARNESS]),
        _ if request.host.is_some() => request.host.clone(),
        (_, Some(agent)) => agent.host.clone(),
        _ => {
            let mode = request.mode.as_deref().unwrap_or(context.default_mode());
            context.ask_trust_for(mode).await;
            context.agents.entry(mode, &names)?.agent.as_ref().ok()?.host.clone()
        }
    }
}

fn fresh(cli: Cli, model: Option<&str>, host: Option<&str>) -> Member {
    Member {
        cli,
        host: host.map(String::from),
        model: model.map(String::from),
        ended: None,
        resume: None,
        earlier: None,
    }
}

/// The agent's own list: from the default harness's template, or else from any that has one.
async fn default_names(context: &PlanContext<'_>, request: &RunRequest) -> Vec<String> {
    let (mode, default) =
        (request.mode.as_deref().unwrap_or(context.default_mode()), harness_list(&context.default_harness()));
    context.ask_trust_for(mode).await;
    let own = context.agents.entry(mode, &default).into_iter();
    let copies = own.chain(context.agents.templates_named(mode).into_iter().filter(|copy| copy.harness.is_some()));
    let lists = copies.filter_map(|copy| copy.agent.as_ref().ok()).map(|agent| agent.harnesses.clone());
    lists.into_iter().find(|names| !names.is_empty()).unwrap_or(default)
}

pub fn check_name(context: &PlanContext, name: &str) -> Result<(), Refusal> {
    let registry = context.registry();
    let unknown =
        || format!("{:?} is not a harness. Name one of: {}.", text::one_line(name, 60), registry.names().join(", "));
    registry.kind_of(name).map(drop).ok_or_else(|| Refusal::invalid(unknown()))
}

pub async fn find(context: &PlanContext<'_>, name: &str, host: Option<&str>) -> Result<Cli, Refusal> {
    check_name(context, name)?;
    if let Some(host) = host {
        context.settings.host(host).map_err(Refusal::invalid)?;
        if name == PI_HARNESS {
            return Err(Refusal::invalid(format!(
                "Only a CLI can work on {host}, and pi's own sessions cannot. Name a harness."
            )));
        }
        return context.registry().describe(name).map_err(Refusal::unavailable);
    }
    if name == PI_HARNESS && !(context.call.engine.host.is_pi() && context.call.caller.session.is_some()) {
        return Err(Refusal::unavailable("The harness pi works only inside pi. Install another harness, or name one."));
    }
    context.registry().find(name).await.map_err(Refusal::unavailable)
}

/// The ended run of this pi session that `id` names, such as `a1`. A harness session with that very id comes first.
async fn ended_run(context: &PlanContext<'_>, id: &str) -> Result<Option<Arc<Finished>>, Refusal> {
    let call = context.call;
    if id.parse::<RunId>().is_err()
        || call.caller.session.is_none()
        || !Resumable::all(&call.engine.home, id).is_empty()
    {
        return Ok(None);
    }
    let ended = call.engine.find(call.session(), id).await?.1.filter(|ended| ended.session_id().is_some());
    ended.map(Some).ok_or_else(|| Refusal::unavailable(format!("{id} left no session to continue. Start a new run.")))
}

/// How the session `id` last ran. Of several with that id, the named harness's comes first, and then this project's.
fn last_terms(context: &PlanContext<'_>, id: &str, named: Option<&str>) -> Result<Option<Resumable>, Refusal> {
    let home = &context.call.engine.home;
    let recorded = || {
        let record = history::all(home).into_iter().find(|record| record.session_id.as_deref() == Some(id))?;
        let Record { harness, mode, permission, cwd, input, .. } = record;
        Some(Resumable { harness, mode, permission, model: input.model, host: input.host, cwd, ..Resumable::default() })
    };
    let mut known = Resumable::all(home, id);
    if known.is_empty() {
        known = Resumable::all(home, &id.to_lowercase());
    }
    let fit = |terms: &Resumable| (Some(terms.harness.as_str()) == named, terms.cwd == context.call.caller.cwd);
    let best = known.iter().map(fit).max();
    known.retain(|terms| Some(fit(terms)) == best);
    if known.len() > 1 && best == Some((false, true)) {
        let harnesses: Vec<_> = known.iter().map(|terms| terms.harness.as_str()).collect();
        let (id, harnesses) = (text::one_line(id, 200), harnesses.join(" and "));
        return Err(Refusal::invalid(format!("{harnesses} each have a session {id}. Name the harness.")));
    }
    Ok(known.pop().or_else(recorded))
}

async fn resuming(
    context: &PlanContext<'_>,
    id: &str,
    named: Option<String>,
    host: Option<&str>,
) -> Result<Member, Refusal> {
    let (named, model) = named.as_deref().map(split_member).map_or((None, None), |(name, model)| (Some(name), model));
    let earlier = last_terms(context, id, named)?;
    let name = named
        .map(String::from)
        .or_else(|| Some(earlier.as_ref()?.harness.clone()))
        .unwrap_or_else(|| context.default_harness());
    let shown = text::one_line(id, 200);
    let own_host = earlier.as_ref().map_or(host.map(String::from), |earlier| earlier.host.clone());
    if host.is_some_and(|host| own_host.as_deref() != Some(host)) {
        let place = own_host.as_deref().unwrap_or("this machine");
        return Err(Refusal::invalid(format!("Session {shown} is on {place}, and cannot move. Leave out the host.")));
    }
    let cli = find(context, &name, own_host.as_deref()).await?;
    let problem = match ((cli.kind.session_id)(id), &earlier) {
        (_, Some(earlier)) if !cli.names.contains(&earlier.harness) => {
            format!("Session {shown} belongs to {}, not {}. Leave out the harness.", earlier.harness, cli.name)
        }
        (None, _) => format!("{shown:?} is not a {} session id. Use the one in the earlier result.", cli.title),
        (_, Some(earlier)) if earlier.cwd != context.call.caller.cwd && !earlier.cwd.as_os_str().is_empty() => {
            format!("Session {shown} works in {}. Start pi there to continue it.", earlier.cwd.display())
        }
        (resume, _) => return Ok(Member { resume, earlier, ..fresh(cli, model, own_host.as_deref()) }),
    };
    Err(Refusal::invalid(problem))
}
