//! A run's place on a host, as the near side sees it: it sends the project there, and has work and checks done.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use super::host::Host;
use super::link::Link;
use super::protocol::{Examination, Order, Purpose, Report, SharedSettings, Work};
use super::wire;
use crate::harness::Cli;
use crate::run::{Check, Ending, Event, PermissionRequest, Reason, RunSpec, limits, text};
use crate::store::files;
use crate::worker::orders::{self, Command, Orders};
use crate::workspace::worktree::{Packing, Worktree, Worktrees};

const CAUSE_CHARS: usize = 1_500;
/// How long a far side has to wind up after a stop.
const WIND_UP: Duration = Duration::from_secs(60);
const LOST_SESSION: &str =
    "Its session ended with its pod, so it went on in a new one, from the saved work and a summary.";

pub struct Site {
    host: Host,
    link: Link,
    /// The root of the working folder on the host.
    root: String,
    /// The root of the copy on this machine.
    tree: PathBuf,
    is_set_up: bool,
    /// Work has been ordered, and its end has not been heard.
    is_working: AtomicBool,
    /// A worker that can write has begun, and its last files have not come.
    owes_files: AtomicBool,
    /// The ids of the harness sessions that began over this link.
    sessions: Mutex<HashSet<String>>,
}

fn unexpected<T>(_: Report) -> Result<T, String> {
    Err("it gave an answer that does not fit the request".into())
}

impl Site {
    /// `lifetime` is the longest that it can be needed. `tell` is given what the start waits for.
    pub async fn reach(host: Host, lifetime: Duration, tell: &(dyn Fn(String) + Sync)) -> Result<Self, String> {
        let link = Link::open(&host, lifetime, tell).await;
        let link = link.map_err(|cause| {
            format!("Cannot start a worker on {}: {}.", host.name, text::one_line(&cause, CAUSE_CHARS))
        })?;
        let (root, tree, is_set_up, is_working, owes_files, sessions) = Default::default();
        Ok(Self { host, link, root, tree, is_set_up, is_working, owes_files, sessions })
    }

    pub fn version(&self) -> &str {
        &self.link.version
    }

    async fn send(&self, order: Order) {
        // If the link is lost, the wait for the answer says why.
        let _ = self.link.orders().send(order).await;
    }

    async fn answer(&self) -> Result<Report, String> {
        match self.link.next().await {
            Ok(Report::Failed(cause)) => Err(text::one_line(&cause, CAUSE_CHARS).trim_end_matches('.').into()),
            Ok(report) => Ok(report),
            Err(cause) => Err(format!("the link was lost: {cause}")),
        }
    }

    async fn ask(&self, order: Order) -> Result<Report, String> {
        self.send(order).await;
        self.answer().await
    }

    pub async fn examine(&self) -> Result<Examination, String> {
        match self.ask(Order::Examine).await? {
            Report::Examined(found) => Ok(found),
            other => unexpected(other),
        }
    }

    /// Has the far side get a folder ready. This needs no copy yet, so it can go on while that is made.
    pub async fn open(&mut self, project: &Worktrees, folder: String) -> Result<(), String> {
        let opening = async { self.ask(Order::Open { project: project.project_name().await?, folder }).await };
        self.root = match opening.await {
            Ok(Report::Opened { root }) => Ok(root),
            other => other.and_then(unexpected),
        }
        .map_err(|cause| self.not_prepared(&cause))?;
        Ok(())
    }

    fn not_prepared(&self, cause: &str) -> String {
        format!("Cannot prepare the project on {}: {cause}.", self.host.name)
    }

    /// Makes the folder there like the copy. `is_untouched` means that the copy has just been made.
    pub async fn fill(&mut self, copy: &Worktree, is_untouched: bool) -> Result<(), String> {
        self.is_set_up = self.ship(copy, is_untouched).await.map_err(|cause| self.not_prepared(&cause))?;
        self.tree = copy.tree();
        Ok(())
    }

    async fn ship(&self, copy: &Worktree, is_untouched: bool) -> Result<bool, String> {
        let (include, has_history) = (&self.host.settings.include, self.host.settings.kubernetes.is_none());
        let shipment = copy.shipment(&Packing { include, has_history, is_untouched }).await?;
        let had = match self.ask(Order::ListCommits { shallow: shipment.layout.shallow.clone() }).await? {
            Report::Commits(commits) => commits,
            other => return unexpected(other),
        };
        let missing = match shipment.beyond(&had).await? {
            Some(ids) if !ids.is_empty() => match self.ask(Order::FindMissing(ids.clone())).await? {
                // It gets only what was offered, and no other object of the user's, such as a stash.
                Report::Missing(missing) => {
                    let missing: HashSet<_> = missing.lines().collect();
                    Some(ids.split_inclusive('\n').filter(|id| missing.contains(id.trim_end())).collect())
                }
                other => return unexpected(other),
            },
            all_or_none => all_or_none,
        };
        if missing.as_ref().is_none_or(|ids| !ids.is_empty()) {
            let pack = shipment.pack(missing).await?;
            wire::send_file(&pack, self.link.orders(), Order::Pack).await.map_err(|error| error.to_string())?;
        }
        match self.ask(Order::LayOut(shipment.layout)).await? {
            Report::LaidOut { is_set_up } => Ok(is_set_up),
            other => unexpected(other),
        }
    }

    /// Runs the project's `setup` command there, unless that has been done.
    pub async fn set_up(&self, script: &str, cwd: &Path) -> Result<(), String> {
        if self.is_set_up {
            return Ok(());
        }
        match self.run(script, cwd, Purpose::Setup, std::future::pending()).await {
            ended if ended.has_failed() => {
                Err(self.not_prepared(&format!("the setup command {ended}: {}", ended.output_tail())))
            }
            _ => Ok(()),
        }
    }

    fn below(&self, cwd: &Path) -> PathBuf {
        cwd.strip_prefix(&self.tree).unwrap_or(Path::new("")).to_owned()
    }

    /// Runs a command in the folder there that stands for `cwd`.
    pub async fn run(&self, script: &str, cwd: &Path, purpose: Purpose, stopped: impl Future<Output = ()>) -> Check {
        self.send(Order::Script { script: script.to_owned(), below: self.below(cwd), purpose }).await;
        let answer = tokio::select! {
            answer = self.answer() => answer,
            () = async {
                stopped.await;
                self.send(Order::Command(Command::Stop)).await;
                tokio::time::sleep(WIND_UP).await;
            } => Err("it was stopped".into()),
        };
        let tail = |output: String| text::tail(&text::clean(&output), limits::VERIFY_OUTPUT_BYTES).to_owned();
        let (why, output) = match answer {
            Ok(Report::Checked(Check::Exited { code, output_tail })) => {
                return Check::Exited { code, output_tail: tail(output_tail) };
            }
            Ok(Report::Checked(Check::Unfinished { why, output_tail })) => (why, output_tail),
            other => (other.and_then(unexpected::<()>).err().unwrap_or_default(), String::new()),
        };
        Check::Unfinished { why: text::one_line(&why, CAUSE_CHARS), output_tail: tail(output) }
    }

    /// From here on the far side's changes go into `copy`.
    pub async fn return_files_to(&self, copy: &Worktree) -> Result<(), String> {
        self.link.take_files_into(Some(copy.arrivals()?)).await;
        Ok(())
    }

    fn work_order(&self, cli: &Cli, orders: &Orders) -> Work {
        let is_alive = |id: &String| self.host.settings.kubernetes.is_none() || self.sessions.lock().contains(id);
        let (spec, resume) = (orders.spec, orders.spec.resume.clone().filter(is_alive));
        let attached = orders.readable.iter().flat_map(|folder| files::list(folder));
        let with_text =
            |path: PathBuf| Some((path.to_str()?.to_owned(), files::read_text(&path, limits::DIFF_BYTES).ok()?));
        let attachments = attached.filter(|path| path.to_str().is_some_and(|path| orders.prompt.contains(path)));
        let bare = RunSpec::new(spec.worker.clone(), String::new(), self.below(&spec.cwd));
        Work {
            key: orders.key.clone(),
            spent_usd: orders.spent_usd.filter(|_| resume.is_some()),
            spec: RunSpec {
                model: spec.model.clone(),
                thinking: spec.thinking.clone(),
                host: spec.host.clone(),
                resume,
                ..bare
            },
            prompt: orders.prompt.replace(&*self.tree.to_string_lossy(), &self.root),
            settings: SharedSettings::of(&cli.settings),
            loads_project_config: orders.loads_project_config,
            may_load_all: cli.may_load_all,
            shell: orders.shell,
            attachments: attachments.filter_map(with_text).collect(),
            budget_usd: orders.budget_usd,
            time_left: orders.time_left,
        }
    }

    /// The event in this machine's terms, if a far side may send it.
    fn adopted(&self, mut event: Event) -> Option<Event> {
        match &mut event {
            Event::Told(_) => return None,
            Event::Confined { open_folders, .. } => open_folders.clear(),
            Event::SessionStarted { id, .. } => drop(self.sessions.lock().insert(id.clone())),
            Event::ToolStarted { call, .. } | Event::PermissionRequested(PermissionRequest { call, .. }) => {
                for file in &mut call.files {
                    if let Ok(inside) = Path::new(file).strip_prefix(&self.root) {
                        *file = self.tree.join(inside).to_string_lossy().into_owned();
                    }
                }
            }
            _ => {}
        }
        Some(event)
    }

    /// An error means that the CLI could not be started.
    pub(in crate::worker) async fn work(
        &self,
        cli: &Cli,
        orders: &Orders<'_>,
        engine: &mut orders::Link,
    ) -> Result<(), String> {
        let work = self.work_order(cli, orders);
        if work.spec.resume != orders.spec.resume {
            engine.emit(vec![Event::Note(LOST_SESSION.into())]).await;
        }
        // A reviewer shares the writer's link, and must not change the writer's copy.
        let set_aside = if orders.spec.is_read_only() { self.link.take_files_into(None).await } else { None };
        self.is_working.store(true, Ordering::Relaxed);
        self.send(Order::Work(Box::new(work))).await;
        let ended = loop {
            tokio::select! {
                Some(command) = engine.commands.recv() => self.send(Order::Command(command)).await,
                report = self.link.next() => match report {
                    Ok(Report::Events(events)) => {
                        self.owes_files.store(!orders.spec.is_read_only(), Ordering::Relaxed);
                        engine.emit(events.into_iter().filter_map(|event| self.adopted(event)).collect()).await;
                    }
                    Ok(Report::Done) => {
                        self.owes_files.store(false, Ordering::Relaxed);
                        break Ok(());
                    }
                    Ok(Report::Failed(cause)) => break Err(format!("On {}: {}", self.host.name, text::one_line(&cause, CAUSE_CHARS))),
                    Ok(other) => break unexpected(other).map_err(|cause| format!("On {}, {cause}.", self.host.name)),
                    Err(cause) => {
                        engine.emit(vec![Event::Ended(Ending::Failed(Reason::Crashed, self.loss(&cause, orders.spec)))]).await;
                        break Ok(());
                    }
                },
            }
        };
        self.is_working.store(false, Ordering::Relaxed);
        if set_aside.is_some() {
            self.link.take_files_into(set_aside).await;
        }
        ended
    }

    fn loss(&self, cause: &str, spec: &RunSpec) -> String {
        let saved = match self.link.last_stored() {
            _ if spec.is_read_only() => String::new(),
            Some(at) => format!(
                " Its worktree has its changes up to {} before that.",
                text::duration(at.elapsed().as_millis() as u64)
            ),
            None => " None of this attempt's changes had come back.".into(),
        };
        format!("The link to {} was lost: {cause}.{saved}", self.host.name)
    }

    /// Waits for the last files of a worker that was dropped for ignoring a stop. Returns a warning if they never came.
    pub async fn settle(&self) -> Option<String> {
        let drained = async {
            loop {
                match self.link.next().await {
                    Ok(Report::Events(_)) => {}
                    last => return matches!(last, Ok(Report::Done)),
                }
            }
        };
        if self.is_working.swap(false, Ordering::Relaxed) {
            match tokio::time::timeout(WIND_UP, drained).await {
                Ok(true) => self.owes_files.store(false, Ordering::Relaxed),
                _ => self.link.close().await,
            }
        }
        let (name, root) = (&self.host.name, text::one_line(&self.root, CAUSE_CHARS));
        let kept =
            if self.host.settings.kubernetes.is_none() { format!(" They are in {root} there.") } else { String::new() };
        let is_incomplete = self.owes_files.swap(false, Ordering::Relaxed);
        is_incomplete.then(|| format!("Its last changes may not have come back from {name}.{kept}"))
    }

    pub async fn close(&self) {
        self.link.close().await;
    }
}
