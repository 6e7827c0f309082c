//! `pi-deputy worker`: serves one near side, and ends with all that it has started when that goes away.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;

use super::far_machine::FarMachine;
use super::far_work::{self, Request};
use super::protocol::{Order, Purpose, Report, VERSION};
use super::wire::{self, Fault, Reader};
use crate::run::{limits, text};
use crate::store::files;
use crate::store::lock::Lock;
use crate::worker::orders::{CHILD_MARKER, Command};
use crate::workspace::verify;
use crate::workspace::worktree::FarCopy;

/// How long a worker waits for the first word, and a pod for its worker.
const FIRST_WORD: Duration = Duration::from_secs(60);
const HOLD_POLL: Duration = Duration::from_millis(200);

/// A worker holds it while it lives, if a pod's first process waits for that.
fn presence_file() -> PathBuf {
    std::env::temp_dir().join("pi-deputy-held")
}

/// For a pod's first process: returns when its worker has come and gone, or has not come.
pub async fn hold() -> Result<(), String> {
    let file = presence_file();
    files::write_atomically(&file, b"").map_err(|error| format!("Cannot write {}: {error}.", file.display()))?;
    let is_attended = || matches!(Lock::try_exclusive(&file), Ok(None));
    let has_come = || file.metadata().is_ok_and(|file| file.len() > 0);
    let began = tokio::time::Instant::now();
    while is_attended() || !has_come() && began.elapsed() < FIRST_WORD {
        tokio::time::sleep(HOLD_POLL).await;
    }
    Ok(())
}

async fn show_presence() -> Option<Lock> {
    let file = Some(presence_file()).filter(|file| file.exists())?;
    let lock = Lock::exclusive_within(&file, 10 * HOLD_POLL).await.ok()??;
    std::fs::write(file, b"here").ok().map(|()| lock)
}

/// The error says why it has ended, if that was not the near side's wish.
pub async fn serve(
    machine: &FarMachine,
    input: impl AsyncRead + Unpin,
    output: impl AsyncWrite + Unpin + Send + 'static,
) -> Result<(), String> {
    let (_presence, mut reader) = (show_presence().await, Reader::new(input));
    let (protocol, silence) = loop {
        match reader.next(FIRST_WORD).await {
            Ok(Order::Hello { protocol, silence_ms }) => break (protocol, Duration::from_millis(silence_ms)),
            Ok(_) | Err(Fault::Garbled(_)) => {}
            Err(_) => return Err("pi-deputy worker is started by another pi-deputy, and none has spoken.".into()),
        }
    };
    let reports = wire::writer(output, silence, || Report::Beat);
    let _ = reports.send(Report::Hello { protocol: VERSION, version: env!("CARGO_PKG_VERSION").into() }).await;
    let (requests, queue) = mpsc::unbounded_channel();
    tokio::select! {
        ended = listen(&mut reader, silence, requests) => ended,
        () = answer_all(machine, queue, &reports, silence), if protocol == VERSION => Ok(()),
    }
}

/// It never waits for the work, so it notices at once when the near side is gone.
async fn listen(
    reader: &mut Reader<Order, impl AsyncRead + Unpin>,
    silence: Duration,
    requests: mpsc::UnboundedSender<(Order, Request)>,
) -> Result<(), String> {
    let (mut commands, mut confirmations) = (mpsc::unbounded_channel().0, mpsc::unbounded_channel().0);
    loop {
        match reader.next(silence).await {
            Ok(Order::Hello { .. } | Order::Beat) => {}
            Ok(Order::Command(command)) => drop(commands.send(command)),
            Ok(Order::Stored) => drop(confirmations.send(())),
            Ok(Order::Goodbye) | Err(Fault::Closed) => return Ok(()),
            // What was meant for one request must not reach the next.
            Ok(order) => {
                let (for_commands, for_confirmations) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
                (commands, confirmations) = (for_commands.0, for_confirmations.0);
                let _ =
                    requests.send((order, Request { commands: for_commands.1, confirmations: for_confirmations.1 }));
            }
            Err(Fault::Silent) => {
                return Err(format!(
                    "The worker ended, since pi was silent for {}.",
                    text::duration(silence.as_millis() as u64)
                ));
            }
            Err(Fault::Garbled(_)) => return Err("The worker ended, since it got something that is no message.".into()),
        }
    }
}

async fn answer_all(
    machine: &FarMachine,
    mut queue: mpsc::UnboundedReceiver<(Order, Request)>,
    reports: &mpsc::Sender<Report>,
    silence: Duration,
) {
    let (mut copy, mut pack_fault) = (None::<FarCopy>, None);
    while let Some((order, request)) = queue.recv().await {
        let answer = match (order, &mut copy) {
            (Order::Examine, _) => machine.examine().await.map(Report::Examined),
            (Order::Open { project, folder }, _) => {
                let opened = FarCopy::open(&machine.cache(), &project, &folder, &machine.env, 2 * silence).await;
                opened.map(|opened| Report::Opened { root: copy.insert(opened).tree().to_string_lossy().into_owned() })
            }
            (Order::Pack(piece), Some(copy)) => {
                let written =
                    files::open_appending(&copy.incoming_pack()).and_then(|mut pack| pack.write_all(&piece.0));
                pack_fault = pack_fault.or(written.err());
                continue;
            }
            (Order::ListCommits { shallow }, Some(copy)) => Ok(Report::Commits(copy.commits(&shallow))),
            (Order::FindMissing(ids), Some(copy)) => copy.missing(ids).await.map(Report::Missing),
            (Order::LayOut(layout), Some(copy)) => match pack_fault.take() {
                Some(error) => Err(format!("cannot store what was sent: {error}")),
                None => copy.lay_out(&layout).await.map(|()| Report::LaidOut { is_set_up: copy.is_set_up() }),
            },
            (Order::Script { script, below, purpose }, Some(copy)) => {
                run_script(machine, copy, &script, &below, purpose, request).await
            }
            (Order::Work(work), Some(copy)) => {
                Box::pin(far_work::work(machine, copy, *work, request, reports)).await.map(|()| Report::Done)
            }
            _ => Err("the request came out of turn".into()),
        };
        let _ = reports.send(answer.unwrap_or_else(Report::Failed)).await;
    }
}

async fn run_script(
    machine: &FarMachine,
    copy: &mut FarCopy,
    script: &str,
    below: &Path,
    purpose: Purpose,
    mut request: Request,
) -> Result<Report, String> {
    let (cwd, mut env) = (copy.tree().join(below), machine.env_in(copy));
    env.insert(CHILD_MARKER.into(), "check".into());
    let _ = std::fs::create_dir_all(&cwd);
    let stopped = async {
        while !matches!(request.commands.recv().await, Some(Command::Stop) | None) {}
        "it was stopped".to_owned()
    };
    let check = match purpose {
        Purpose::Setup => copy.set_up(verify::run(script, &cwd, env, limits::SETUP_TIMEOUT, stopped)).await,
        Purpose::Verify => copy.check(verify::run(script, &cwd, env, limits::VERIFY_TIMEOUT, stopped)).await,
    };
    check.map(Report::Checked)
}
