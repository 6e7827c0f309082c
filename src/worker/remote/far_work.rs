//! A CLI's work on the far side. That holds the budget and the time limit too, so that neither depends on the link.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::far_machine::FarMachine;
use super::protocol::{Bytes, Report, Work};
use super::wire;
use crate::harness::{Metering, Registry};
use crate::run::{Action, Ending, Event, Isolation, Listed, Permission, Price, Reason, Reset, RunSpec, limits};
use crate::store::files;
use crate::worker::orders::{Command, Link, Orders};
use crate::worker::process::work_on_cli;
use crate::workspace::reach::{self, Reach};
use crate::workspace::worktree::{FarCopy, FileKind};

const TICK: Duration = Duration::from_secs(1);
/// The near side's own clock comes first, since it can say more about the cause.
const TIME_MARGIN: Duration = Duration::from_secs(5);

/// What the near side sends while a request is under way.
pub struct Request {
    pub commands: mpsc::UnboundedReceiver<Command>,
    pub confirmations: mpsc::UnboundedReceiver<()>,
}

#[derive(Default)]
struct Limits {
    budget_usd: Option<f64>,
    spent_usd: f64,
    prices: HashMap<String, Price>,
    time_left: Option<Duration>,
    /// While a person is being asked, the clock stands still.
    open_questions: HashSet<String>,
}

impl Limits {
    fn hear(&mut self, event: &Event) {
        match event {
            Event::Usage(usage) => {
                let estimate = || Some(self.prices.get(usage.model.as_ref()?)?.of(usage.tokens, usage.turns));
                self.spent_usd += usage.usd.or_else(estimate).unwrap_or(0.0);
            }
            Event::Total(spend) => self.spent_usd = spend.usd.unwrap_or(self.spent_usd),
            Event::PermissionRequested(request) => drop(self.open_questions.insert(request.id.clone())),
            _ => {}
        }
    }

    fn obey(&mut self, command: &Command) {
        match command {
            Command::Answer { request_id, .. } => drop(self.open_questions.remove(request_id)),
            Command::Price { model, price } => drop(self.prices.insert(model.clone(), price.clone())),
            _ => {}
        }
    }

    fn tick(&mut self) {
        if self.open_questions.is_empty() {
            self.time_left = self.time_left.map(|left| left.saturating_sub(TICK));
        }
    }

    fn reached(&self) -> Option<Ending> {
        match self.budget_usd.filter(|cap| self.spent_usd > *cap) {
            Some(cap) => Some(Ending::Failed(
                Reason::BudgetExceeded,
                format!("The ${cap} that were left of the budget ran out."),
            )),
            None => (self.time_left == Some(Duration::ZERO))
                .then(|| Ending::Failed(Reason::Timeout, "Timed out on its host.".into())),
        }
    }
}

/// Settles what only this machine can know: where a path leads, and what time its clock shows.
fn make_portable(event: &mut Event, is_guarded: impl Fn(&String) -> bool) {
    match event {
        Event::PermissionRequested(request)
            if request.action == Action::Write && request.call.files.iter().any(is_guarded) =>
        {
            request.action = Action::ProtectedWrite;
        }
        Event::RequestFailed(Some(trouble)) => {
            trouble.reset = trouble.seen_at(&jiff::ZonedDateTime::now()).resets_at.map(Reset::At)
        }
        _ => {}
    }
}

/// Passes commands down and events up until the worker has ended. Returns its ending, which has to follow its files.
async fn relay(
    mut limits: Limits,
    orders: &mut mpsc::UnboundedReceiver<Command>,
    (commands, mut batches): (mpsc::UnboundedSender<Command>, mpsc::Receiver<Vec<Event>>),
    reports: &mpsc::Sender<Report>,
    is_guarded: impl Fn(&String) -> bool,
) -> Option<Ending> {
    let (mut ending, mut limit, mut clock) = (None, None, tokio::time::interval(TICK));
    loop {
        tokio::select! {
            Some(command) = orders.recv() => {
                limits.obey(&command);
                let _ = commands.send(command);
            }
            _ = clock.tick() => limits.tick(),
            batch = batches.recv() => {
                let Some(batch) = batch else { break };
                let mut events = Vec::new();
                for mut event in batch {
                    limits.hear(&event);
                    make_portable(&mut event, &is_guarded);
                    match event {
                        Event::Ended(ended) => ending = Some(ended),
                        event => events.push(event),
                    }
                }
                let _ = reports.send(Report::Events(events)).await;
            }
        }
        if limit.is_none() && ending.is_none() {
            limit = limits.reached().inspect(|_| drop(commands.send(Command::Stop)));
        }
    }
    if ending == Some(Ending::Completed) { ending } else { limit.or(ending) }
}

async fn return_files(
    copy: &mut FarCopy,
    confirmations: &mut mpsc::UnboundedReceiver<()>,
    reports: &mpsc::Sender<Report>,
) -> Result<(), String> {
    let unsent = copy.unsent().await?;
    let files = unsent.files();
    for (name, kind) in &files {
        let _ = reports.send(Report::File { name: Bytes(name.to_vec()), kind: *kind }).await;
        let (path, failed) = (unsent.content_of(name), |error: std::io::Error| error.to_string());
        match kind {
            FileKind::Removed => {}
            FileKind::Link => {
                let target = path.read_link().map_err(failed)?.into_os_string().into_encoded_bytes();
                let _ = reports.send(Report::Content(Bytes(target))).await;
            }
            _ => wire::send_file(&path, reports, Report::Content).await.map_err(failed)?,
        }
    }
    if files.is_empty() {
        return Ok(());
    }
    let _ = reports.send(Report::EndOfFiles).await;
    confirmations.recv().await.ok_or("the near side has gone on to other things")?;
    copy.confirm(unsent).await
}

/// Writes the attachments into `folder`, and returns the prompt with their new paths.
fn attach(mut prompt: String, attachments: Vec<(String, String)>, folder: &Path) -> Result<String, String> {
    for (number, (named, content)) in attachments.into_iter().enumerate() {
        let path = folder.join(format!("{number}.diff"));
        files::write_atomically(&path, content.as_bytes())
            .map_err(|error| format!("Cannot write {}: {error}.", path.display()))?;
        prompt = prompt.replace(&named, &path.to_string_lossy());
    }
    Ok(prompt)
}

pub async fn work(
    machine: &FarMachine,
    copy: &mut FarCopy,
    work: Work,
    mut request: Request,
    reports: &mpsc::Sender<Report>,
) -> Result<(), String> {
    let (name, mut settings) = (work.spec.harness().unwrap_or_default(), machine.settings()?);
    work.settings.apply_to(settings.harnesses.entry(name.to_owned()).or_default());
    let mut cli = Registry { settings: &settings, env: &machine.env, home: &machine.home }.find(name).await?;
    cli.may_load_all = work.may_load_all;

    let (tree, scratch) = (copy.tree().to_owned(), copy.folder().join("scratch"));
    let _ = std::fs::remove_dir_all(&scratch);
    let (cwd, attached): (PathBuf, _) = (tree.join(&work.spec.cwd).components().collect(), scratch.join("attached"));
    [&cwd, &attached]
        .into_iter()
        .try_for_each(|folder| files::create_folder(folder))
        .map_err(|error| error.to_string())?;
    let readable = Vec::from_iter((!work.attachments.is_empty()).then(|| attached.clone()));
    let spec =
        RunSpec { isolation: Some(Isolation::own(copy.folder().to_owned(), cwd.clone())), cwd, ..work.spec.clone() };
    let orders = Orders {
        key: &work.key,
        spec: &spec,
        prompt: &attach(work.prompt, work.attachments, &attached)?,
        env: machine.env_in(copy),
        loads_project_config: work.loads_project_config,
        shell: work.shell,
        sandbox_writable: &settings.sandbox_writable,
        executable_files: settings.executable_files(),
        sandbox: None,
        readable: &readable,
        budget_usd: work.budget_usd,
        spent_usd: work.spent_usd,
        time_left: work.time_left,
        home: &machine.home,
        session_folder: &scratch,
        scratch: scratch.clone(),
    };
    let stops_itself = cli.abilities(spec.permission().unwrap_or(Permission::Readonly)).metering == Metering::Capped;
    let (budget_usd, time_left) =
        (work.budget_usd.filter(|_| !stops_itself), work.time_left.map(|left| left + TIME_MARGIN));
    let ((link, commands, batches), has_ended) = (Link::new(), CancellationToken::new());
    let relaying = async {
        let _on_return = has_ended.clone().drop_guard();
        let limits = Limits { budget_usd, time_left, ..Limits::default() };
        let executable_files = settings.executable_files();
        let is_guarded = |file: &String| reach::of_name(file, &[&spec.cwd, &tree], &executable_files) != Reach::Inside;
        relay(limits, &mut request.commands, (commands, batches), reports, is_guarded).await
    };
    if !spec.is_read_only() {
        copy.begin_work()?;
    }
    let returning = async {
        while !spec.is_read_only() {
            let is_last = tokio::time::timeout(limits::RETURN_EVERY, has_ended.cancelled()).await.is_ok();
            // While the worker writes, a look at the files can fail. The next one makes up for it.
            match return_files(copy, &mut request.confirmations, reports).await {
                returned if is_last => return returned,
                _ => {}
            }
        }
        Ok(())
    };
    let ((), ending, returned) = tokio::join!(work_on_cli(&cli, orders, link), relaying, returning);
    returned.map_err(|cause| format!("Its changes cannot be collected: {cause}. They are in {}.", tree.display()))?;
    let left = if spec.is_read_only() { Vec::new() } else { copy.end_work().await };
    let note = Listed::from_iter(left)
        .after(&format!("Only in its git on the host, in {}, and not in its files", tree.display()));
    let _ =
        reports.send(Report::Events(note.map(Event::Note).into_iter().chain(ending.map(Event::Ended)).collect())).await;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::run::{PermissionRequest, ToolCall};
    use crate::worker::scripted::spending;

    /// How long it takes to stop a worker that sends `events` and then nothing, with no word from the near side.
    async fn stop_after(limits: Limits, events: Vec<Event>) -> (Option<u64>, Option<Ending>) {
        let ((mut link, commands, batches), (_near, mut orders)) = (Link::new(), mpsc::unbounded_channel());
        let ((reports, _unread), began) = (mpsc::channel(10), tokio::time::Instant::now());
        let worker = async move {
            link.emit(events).await;
            let stop = tokio::time::timeout(Duration::from_secs(1000), link.commands.recv()).await;
            stop.ok().map(|_| began.elapsed().as_secs())
        };
        tokio::join!(worker, relay(limits, &mut orders, (commands, batches), &reports, |_| false))
    }

    #[tokio::test(start_paused = true)]
    async fn it_holds_the_budget_and_the_time_limit_by_itself() {
        let limits = || Limits { budget_usd: Some(1.0), time_left: Some(Duration::from_secs(60)), ..Limits::default() };
        let spent = stop_after(limits(), vec![spending(0.6), spending(0.6)]).await;
        assert!(matches!(spent, (Some(0), Some(Ending::Failed(Reason::BudgetExceeded, _)))), "{spent:?}");
        let slow = stop_after(limits(), vec![spending(0.6)]).await;
        assert!(matches!(slow, (Some(59), Some(Ending::Failed(Reason::Timeout, _)))), "{slow:?}");
        let question = PermissionRequest { id: "1".into(), action: Action::Shell, call: ToolCall::default() };
        assert_eq!(stop_after(limits(), vec![Event::PermissionRequested(question)]).await, (None, None));
    }
}
