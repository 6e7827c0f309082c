//! Who gets a request: one harness, the members of a fan-out, or the sessions that it continues.

use super::context::PlanContext;
use super::request::RunRequest;
use crate::harness::Cli;
use crate::run::{Absent, PI_HARNESS, Refusal, is_hex_name, random_hex, text};
use crate::store::history::{self, Record};
use crate::store::resumable::Resumable;

pub struct Member {
    pub cli: Cli,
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

/// In lower case, without repeats and empty items.
pub fn harness_list(spec: &str) -> Vec<String> {
    let mut names = Vec::new();
    for name in spec.split(',').map(|name| name.trim().to_lowercase()) {
        if !name.is_empty() && !names.contains(&name) {
            names.push(name);
        }
    }
    names
}

/// The latest record of each member, in the order of the request.
pub fn records_of_fanout(all: Vec<Record>, id: &str) -> Vec<Record> {
    let mut records: Vec<_> = all.into_iter().filter(|record| record.fanout_id.as_deref() == Some(id)).collect();
    records.sort_by_key(Record::place);
    records
}

impl Targets {
    pub async fn of(context: &PlanContext<'_>, request: &RunRequest) -> Result<Self, Refusal> {
        let named = request.harness.as_deref().map(harness_list);
        let is_several = |names: &[String]| names.len() > 1 || names.iter().any(|name| name == "all");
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
                let (id, of_run) = session_of_run(context, id).await.unwrap_or_else(|| (id.clone(), None));
                let member = resuming(context, &id, names.and_then(|mut names| names.pop()).or(of_run)).await?;
                Ok(Self { members: vec![member], ..Self::default() })
            }
            (_, None, names) => match names.unwrap_or_else(|| default_names(context, request)) {
                names if is_several(&names) => Ok(Self::fanning_out(context, names).await),
                names => Ok(Self { members: vec![fresh(find(context, &names.concat()).await?)], ..Self::default() }),
            },
        }
    }

    async fn fanning_out(context: &PlanContext<'_>, names: Vec<String>) -> Self {
        let mut targets = Self { is_fanout: true, ..Self::default() };
        let registry = context.registry();
        let everyone = || registry.names().into_iter().filter(|name| *name != PI_HARNESS).map(String::from).collect();
        for name in names.iter().flat_map(|name| if name == "all" { everyone() } else { vec![name.clone()] }) {
            match find(context, &name).await {
                // `amp` and `omp` can be one program.
                Ok(cli) if targets.members.iter().any(|member| member.cli.name == cli.name) => {}
                Ok(cli) => targets.members.push(fresh(cli)),
                Err(_) if !names.contains(&name) && !registry.is_present(&name) => {
                    targets.leave_out(&name, &Refusal::unavailable("not installed; see /delegate status."));
                }
                Err(refusal) => {
                    let is_unknown = registry.kind_of(&name).is_none();
                    targets.absent.push(Absent { is_unknown, ..absent(&name, &refusal) });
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
            match async { resuming(context, &session?, Some(harness.clone())).await }.await {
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

fn fresh(cli: Cli) -> Member {
    Member { cli, resume: None, earlier: None }
}

/// The mode's own list: from the default harness's copy, or else from any copy that has one.
fn default_names(context: &PlanContext, request: &RunRequest) -> Vec<String> {
    let (mode, default) =
        (request.mode.as_deref().unwrap_or(context.default_mode()), harness_list(&context.default_harness()));
    let own = context.modes.entry(mode, &default).into_iter();
    let copies = own.chain(context.modes.copies_of(mode).rev().filter(|copy| copy.harness.is_some()));
    let lists = copies.filter_map(|copy| copy.template.as_ref().ok()).map(|template| template.harnesses.clone());
    lists.into_iter().find(|names| !names.is_empty()).unwrap_or(default)
}

pub fn check_name(context: &PlanContext, name: &str) -> Result<(), Refusal> {
    let registry = context.registry();
    let unknown =
        || format!("{:?} is not a harness. Name one of: {}.", text::one_line(name, 60), registry.names().join(", "));
    registry.kind_of(name).map(drop).ok_or_else(|| Refusal::invalid(unknown()))
}

async fn find(context: &PlanContext<'_>, name: &str) -> Result<Cli, Refusal> {
    check_name(context, name)?;
    if name == PI_HARNESS && !(context.call.engine.host.is_pi() && context.call.caller.session.is_some()) {
        return Err(Refusal::unavailable("The harness pi works only inside pi. Install another harness, or name one."));
    }
    context.registry().find(name).await.map_err(Refusal::unavailable)
}

/// The session and the harness of one of this pi session's ended runs, such as `a1`. A session with that very id
/// comes first.
async fn session_of_run(context: &PlanContext<'_>, id: &str) -> Option<(String, Option<String>)> {
    let (spec, ended) = context.call.engine.find(context.call.caller.session.as_deref()?, id).await.ok()?;
    let harness = spec.harness().filter(|_| Resumable::all(&context.call.engine.home, id).is_empty())?;
    Some((ended?.outcome.snapshot.session_id.clone()?, Some(harness.to_owned())))
}

/// How the session `id` last ran. Of several with that id, the named harness's comes first, and then this project's.
fn last_terms(context: &PlanContext<'_>, id: &str, named: Option<&str>) -> Result<Option<Resumable>, Refusal> {
    let home = &context.call.engine.home;
    let recorded = || {
        let record = history::all(home).into_iter().find(|record| record.session_id.as_deref() == Some(id))?;
        let Record { harness, mode, permission, cwd, input, .. } = record;
        Some(Resumable { harness, mode, permission, model: input.model, cwd, ..Resumable::default() })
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

async fn resuming(context: &PlanContext<'_>, id: &str, named: Option<String>) -> Result<Member, Refusal> {
    let earlier = last_terms(context, id, named.as_deref())?;
    let name = named.or_else(|| Some(earlier.as_ref()?.harness.clone())).unwrap_or_else(|| context.default_harness());
    let cli = find(context, &name).await?;
    let shown = text::one_line(id, 200);
    let problem = match ((cli.kind.session_id)(id), &earlier) {
        (_, Some(earlier)) if !cli.names.contains(&earlier.harness) => {
            format!("Session {shown} belongs to {}, not {}. Leave out the harness.", earlier.harness, cli.name)
        }
        (None, _) => format!("{shown:?} is not a {} session id. Use the one in the earlier result.", cli.title),
        (_, Some(earlier)) if earlier.cwd != context.call.caller.cwd && !earlier.cwd.as_os_str().is_empty() => {
            format!("Session {shown} works in {}. Start pi there to continue it.", earlier.cwd.display())
        }
        (resume, _) => return Ok(Member { cli, resume, earlier }),
    };
    Err(Refusal::invalid(problem))
}
