//! The near end of the connection to a far side: its launcher, its heartbeat, and the files that come back.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::AsyncReadExt;
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::host::Host;
use super::kubernetes::Pod;
use super::launcher::Launcher;
use super::protocol::{Order, Report, VERSION};
use super::wire::{self, Fault, Reader};
use crate::run::text;
use crate::supervisor::{PipeReader, Tree};
use crate::workspace::worktree::Arrivals;

const HELLO_EVERY: Duration = Duration::from_secs(1);
const CONNECTION_TRIES: u32 = 6;
/// How long a launcher has to exit by itself once its worker's input has ended.
const WIND_UP: Duration = Duration::from_secs(3);
const STDERR_BYTES: usize = 2_000;
const STDERR_CHARS: usize = 400;

pub struct Link {
    orders: mpsc::Sender<Order>,
    reports: tokio::sync::Mutex<mpsc::Receiver<Report>>,
    shared: Arc<Shared>,
    /// Dropping it ends the launcher, and with that the far side.
    task: Mutex<Option<AbortOnDropHandle<()>>>,
    /// The far side's version of pi-deputy.
    pub version: String,
}

#[derive(Default)]
struct Shared {
    /// Files are taken only while this is set.
    arrivals: tokio::sync::Mutex<Option<Arrivals>>,
    last_stored: Mutex<Option<Instant>>,
    lost: OnceLock<String>,
    closing: CancellationToken,
}

/// A launcher that is running.
struct Connection {
    tree: Tree,
    reader: Reader<Report, PipeReader>,
    orders: mpsc::Sender<Order>,
    stderr: Arc<Mutex<Vec<u8>>>,
    reading_stderr: AbortOnDropHandle<()>,
}

impl Connection {
    fn start(launcher: &Launcher, silence: Duration) -> Result<Self, String> {
        let (tree, pipes) =
            Tree::spawn(&launcher.command).map_err(|error| format!("its launcher does not start: {error}"))?;
        let (stderr, mut pipe) = (Arc::new(Mutex::new(Vec::new())), pipes.stderr);
        let tail = stderr.clone();
        let reading_stderr = AbortOnDropHandle::new(tokio::spawn(async move {
            let mut chunk = [0; 1024];
            while let Ok(count @ 1..) = pipe.read(&mut chunk).await {
                let mut tail = tail.lock();
                tail.extend(&chunk[..count]);
                let surplus = tail.len().saturating_sub(STDERR_BYTES);
                tail.drain(..surplus);
            }
        }));
        let orders = wire::writer(pipes.stdin, silence, || Order::Beat);
        Ok(Self { tree, reader: Reader::new(pipes.stdout), orders, stderr, reading_stderr })
    }

    fn stderr(&self) -> String {
        String::from_utf8_lossy(&self.stderr.lock()).into_owned()
    }

    /// For a launcher whose output has ended.
    async fn exit_code(&mut self) -> Option<i32> {
        let code = tokio::time::timeout(WIND_UP, self.tree.exited()).await.ok().flatten();
        let _ = tokio::time::timeout(WIND_UP, &mut self.reading_stderr).await;
        code
    }

    /// The far side's protocol and version. What comes before them is a shell's greeting.
    async fn greet(
        &mut self,
        silence: Duration,
        give_up_at: Instant,
        tell: &(dyn Fn(String) + Sync),
    ) -> Result<(u32, String), Fault> {
        let mut again = tokio::time::interval(HELLO_EVERY);
        loop {
            tokio::select! {
                report = self.reader.next(Duration::MAX) => match report {
                    Ok(Report::Hello { protocol, version }) => return Ok((protocol, text::one_line(&version, 40))),
                    Err(Fault::Closed) => return Err(Fault::Closed),
                    _ => {}
                },
                now = again.tick() => {
                    if now >= give_up_at {
                        return Err(Fault::Silent);
                    }
                    let _ = self.orders.try_send(Order::Hello { protocol: VERSION, silence_ms: silence.as_millis() as u64 });
                    // Such as a scheduler's word that the job is queued.
                    self.stderr().trim().lines().last().inspect(|line| tell(text::one_line(line, STDERR_CHARS)));
                }
            }
        }
    }

    /// Passes reports on until the link is lost, and returns why.
    async fn relay(&mut self, host: &Host, shared: &Shared, reports: &mpsc::Sender<Report>) -> Result<Fault, String> {
        loop {
            let report = match self.reader.next(host.settings.silence()).await {
                Ok(report) => report,
                Err(fault) => return Ok(fault),
            };
            let arrivals = async || {
                let arrivals = shared.arrivals.lock().await;
                tokio::sync::MutexGuard::try_map(arrivals, Option::as_mut)
                    .map_err(|_| "it sent files that nobody asked for")
            };
            match report {
                Report::Beat | Report::Hello { .. } => {}
                Report::File { name, kind } => arrivals().await?.begin(&name.0, kind)?,
                Report::Content(content) => arrivals().await?.add(&content.0)?,
                Report::EndOfFiles => {
                    arrivals().await?.store().await?;
                    *shared.last_stored.lock() = Some(Instant::now());
                    // Waiting for room here would keep a silence from being noticed.
                    let orders = self.orders.clone();
                    tokio::spawn(async move { orders.send(Order::Stored).await });
                }
                report => drop(reports.send(report).await),
            }
        }
    }

    async fn cause_of(&mut self, fault: Fault, host: &Host, pod: Option<&Pod>) -> String {
        let cause = match fault {
            Fault::Silent => {
                format!("it was silent for {}", text::duration(host.settings.silence().as_millis() as u64))
            }
            Fault::Garbled(line) => {
                return format!("it sent something that is no message ({})", text::one_line(&line, 100));
            }
            Fault::Closed => {
                self.exit_code().await;
                let said = text::one_line(text::tail(self.stderr().trim(), STDERR_CHARS), STDERR_CHARS);
                if said.is_empty() {
                    "it was closed".into()
                } else {
                    format!("it was closed ({})", said.trim_end_matches('.'))
                }
            }
        };
        let fate = tokio::time::timeout(2 * WIND_UP, async { pod?.fate().await }).await;
        fate.ok().flatten().unwrap_or(cause)
    }

    async fn run(mut self, host: Host, mut pod: Option<Pod>, shared: Arc<Shared>, reports: mpsc::Sender<Report>) {
        let cause = match shared.closing.run_until_cancelled(self.relay(&host, &shared, &reports)).await {
            Some(Ok(fault)) => self.cause_of(fault, &host, pod.as_ref()).await,
            Some(Err(cause)) => cause,
            None => {
                let _ = self.orders.try_send(Order::Goodbye);
                let _ = tokio::time::timeout(WIND_UP, self.tree.exited()).await;
                "it was closed".into()
            }
        };
        let _ = shared.lost.set(cause);
        drop(reports);
        self.tree.end().await;
        if let Some(pod) = &mut pod {
            pod.delete().await;
        }
    }
}

impl Link {
    /// The error completes "Cannot start a worker on <host>:".
    pub async fn open(host: &Host, lifetime: Duration, tell: &(dyn Fn(String) + Sync)) -> Result<Self, String> {
        let (launcher, silence) = (host.launcher(lifetime, tell).await?, host.settings.silence());
        let (patience, mut tries) = (host.settings.start_timeout(), 1);
        let give_up_at = Instant::now() + patience;
        let (connection, version) = loop {
            let mut connection = Connection::start(&launcher, silence)?;
            let greeted = connection.greet(silence, give_up_at, tell).await;
            let code = if greeted == Err(Fault::Closed) { connection.exit_code().await } else { None };
            let (stderr, name) = (connection.stderr(), &host.name);
            match greeted {
                Ok((VERSION, version)) => break (connection, version),
                Ok((protocol, version)) => {
                    return Err(format!(
                        "its pi-deputy {version} speaks protocol {protocol}, and this one, {}, speaks {VERSION}. Install the same version on both",
                        env!("CARGO_PKG_VERSION")
                    ));
                }
                Err(Fault::Closed) if host.is_dropped_in_a_burst(code, &stderr) && tries < CONNECTION_TRIES => {
                    // Runs that were dropped together must not come back together.
                    tokio::time::sleep(
                        HELLO_EVERY.mul_f64(f64::from(tries) * f64::from(uuid::Uuid::new_v4().as_bytes()[0]) / 255.0),
                    )
                    .await;
                    tries += 1;
                }
                Err(Fault::Closed) => return Err(host.cause(code, &text::one_line(&stderr, STDERR_BYTES))),
                Err(_) => {
                    let (waited, said) =
                        (text::duration(patience.as_millis() as u64), text::one_line(&stderr, STDERR_CHARS));
                    return Err(format!("no worker answered in {waited}. To wait longer, raise delegate.hosts.{name}.startTimeoutMs. {said}").trim_end_matches(['.', ' ']).into());
                }
            }
        };
        let (orders, shared, (sender, reports)) =
            (connection.orders.clone(), Arc::<Shared>::default(), mpsc::channel(1));
        let task = tokio::spawn(connection.run(host.clone(), launcher.pod, shared.clone(), sender));
        Ok(Self { orders, reports: reports.into(), shared, task: Some(AbortOnDropHandle::new(task)).into(), version })
    }

    pub fn orders(&self) -> &mpsc::Sender<Order> {
        &self.orders
    }

    /// The error says why the link is lost. Cancel safe.
    pub async fn next(&self) -> Result<Report, String> {
        self.reports.lock().await.recv().await.ok_or_else(|| self.shared.lost.get().cloned().unwrap_or_default())
    }

    /// Returns what was set before.
    pub async fn take_files_into(&self, arrivals: Option<Arrivals>) -> Option<Arrivals> {
        std::mem::replace(&mut *self.shared.arrivals.lock().await, arrivals)
    }

    /// When a set of files last came.
    pub fn last_stored(&self) -> Option<Instant> {
        *self.shared.last_stored.lock()
    }

    /// Returns when the launcher is gone, and any Job is deleted.
    pub async fn close(&self) {
        self.shared.closing.cancel();
        let task = self.task.lock().take();
        if let Some(task) = task {
            let _ = task.await;
        }
    }
}
