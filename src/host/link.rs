//! The one way out to the host: signals, some of which ask for a reply.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use dashmap::DashMap;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::oneshot;
use ts_rs::TS;

use super::caller::SessionInfo;
use super::cancellation::Cancellations;
use super::signal::Signal;
use crate::run::{Price, RunId, limits, text};

const PRICE_TIMEOUT: Duration = Duration::from_secs(5);
/// More would push a dialog's options off the screen.
const DIALOG_CHARS: usize = 2_400;
const DIALOG_LINES: usize = 24;
/// In the terminal a question scrolls.
const SCROLLED_DIALOG_BYTES: usize = 100_000;

/// Who puts a question to the user.
#[derive(Clone, Copy)]
pub enum Asker {
    /// A tool call or a command, before it starts anything.
    Request,
    /// A run that a tool call is waiting for.
    AwaitedRun(RunId),
    BackgroundRun(RunId),
}

#[derive(Debug, Deserialize, TS)]
pub struct ListedPrice {
    provider: String,
    price: Price,
}

pub struct Host {
    pub calls: Cancellations,
    listener: Box<dyn Fn(Signal) + Send + Sync>,
    is_pi: AtomicBool,
    has_ui: AtomicBool,
    is_terminal: AtomicBool,
    last_id: AtomicU32,
    questions: DashMap<u32, (Signal, oneshot::Sender<Value>)>,
    one_dialog_at_a_time: tokio::sync::Mutex<()>,
}

/// Withdraws a question whose asker gave up.
struct OpenQuestion<'a>(&'a Host, u32);

impl Drop for OpenQuestion<'_> {
    fn drop(&mut self) {
        if self.0.questions.remove(&self.1).is_some() {
            self.0.signal(Signal::Withdrawn { id: self.1 });
        }
    }
}

impl Host {
    pub fn new(listener: impl Fn(Signal) + Send + Sync + 'static) -> Self {
        Self {
            calls: Cancellations::default(),
            listener: Box::new(listener),
            is_pi: AtomicBool::new(false),
            has_ui: AtomicBool::new(false),
            is_terminal: AtomicBool::new(false),
            last_id: AtomicU32::new(0),
            questions: DashMap::new(),
            one_dialog_at_a_time: tokio::sync::Mutex::new(()),
        }
    }

    pub fn signal(&self, signal: Signal) {
        (self.listener)(signal);
    }

    /// Asks open questions again, since a reload or a session switch closes pi's dialogs.
    pub fn session_attached(&self, session: &SessionInfo) {
        self.is_pi.store(true, Ordering::Relaxed);
        self.has_ui.store(session.has_ui, Ordering::Relaxed);
        self.is_terminal.store(session.is_terminal, Ordering::Relaxed);
        let open: Vec<_> = self.questions.iter().map(|question| question.0.clone()).collect();
        open.into_iter().for_each(|question| self.signal(question));
    }

    /// Whether a pi session has attached, and so subagents can run.
    pub fn is_pi(&self) -> bool {
        self.is_pi.load(Ordering::Relaxed)
    }

    pub fn has_ui(&self) -> bool {
        self.has_ui.load(Ordering::Relaxed)
    }

    pub fn is_terminal(&self) -> bool {
        self.is_terminal.load(Ordering::Relaxed)
    }

    pub fn reply(&self, id: u32, answer: Value) {
        if let Some((_, (_, asker))) = self.questions.remove(&id) {
            let _ = asker.send(answer);
        }
    }

    async fn ask(&self, question: impl FnOnce(u32) -> Signal, timeout: Duration) -> Option<Value> {
        let id = self.last_id.fetch_add(1, Ordering::Relaxed);
        let (question, (asker, answer)) = (question(id), oneshot::channel());
        self.questions.insert(id, (question.clone(), asker));
        let _open = OpenQuestion(self, id);
        self.signal(question);
        tokio::time::timeout(timeout, answer).await.ok()?.ok()
    }

    /// `None` if nobody answers in time.
    async fn dialog(&self, asker: Asker, title: &str, body: &str, options: &[&str]) -> Option<Value> {
        let (run, is_background) = match asker {
            Asker::Request => (None, false),
            Asker::AwaitedRun(id) => (Some(id), false),
            Asker::BackgroundRun(id) => (Some(id), true),
        };
        // The terminal lists all open questions, and one from the background waits there until the user turns to it.
        let is_terminal = self.is_terminal();
        let _turn = if is_terminal { None } else { Some(self.one_dialog_at_a_time.lock().await) };
        let timeout = if is_terminal && is_background { Duration::MAX } else { limits::DIALOG_TIMEOUT };
        let (title, body) = (text::spelled_out(title), text::spelled_out(body));
        let body = if is_terminal && body.len() <= SCROLLED_DIALOG_BYTES { body } else { fitted(&body) };
        let options = options.iter().map(|option| option.to_string()).collect();
        self.ask(|id| Signal::Dialog { id, title, body, options, run, is_background }, timeout).await
    }

    /// The chosen option. Dismissing the dialog chooses the first, so that one must be the safe one.
    pub async fn choose<'a>(&self, asker: Asker, title: &str, body: &str, options: &[&'a str]) -> Option<&'a str> {
        let answer = self.dialog(asker, title, body, options).await?;
        options.iter().find(|option| answer == **option).or(options.first()).copied()
    }

    pub async fn confirm(&self, title: &str, body: &str) -> bool {
        self.dialog(Asker::Request, title, body, &[]).await == Some(Value::Bool(true))
    }

    pub async fn price(&self, model: &str, preferred_provider: &str) -> Option<Price> {
        if !self.is_pi() {
            return None;
        }
        let answer = self.ask(|id| Signal::Price { id, model: model.to_owned() }, PRICE_TIMEOUT).await?;
        let listed: Vec<ListedPrice> = serde_json::from_value(answer).ok()?;
        let priced = listed.into_iter().filter(|listed| listed.price.is_listed());
        priced.min_by_key(|listed| listed.provider != preferred_provider).map(|listed| listed.price)
    }
}

pub fn fits_a_dialog(body: &str) -> bool {
    let body = text::spelled_out(body);
    body.chars().count() <= DIALOG_CHARS && body.lines().count() <= DIALOG_LINES
}

/// Keeps the start and the end of a long text, and says how much is hidden.
fn fitted(body: &str) -> String {
    if fits_a_dialog(body) {
        return body.to_owned();
    }
    let start = text::head(body, DIALOG_CHARS * 2 / 3);
    let start = start.match_indices('\n').nth(DIALOG_LINES * 2 / 3).map_or(start, |(at, _)| &start[..at]);
    let end = text::tail(&body[start.len()..], DIALOG_CHARS / 4);
    let end = end.rmatch_indices('\n').nth(DIALOG_LINES / 4).map_or(end, |(at, _)| &end[at + 1..]);
    let hidden = body[start.len()..body.len() - end.len()].chars().count();
    format!("{start}\n⚠ {hidden} characters are not shown here\n{end}")
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use parking_lot::Mutex;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn an_unanswered_dialog_is_withdrawn_after_five_minutes() {
        let signals = Arc::new(Mutex::new(Vec::new()));
        let heard = signals.clone();
        let host = Host::new(move |signal| heard.lock().push(signal));
        let asked_at = tokio::time::Instant::now();
        assert_eq!(host.choose(Asker::BackgroundRun(RunId(1)), "Run it?", "ls", &["No", "Yes"]).await, None);
        assert_eq!(asked_at.elapsed(), Duration::from_secs(300));
        assert!(matches!(signals.lock()[..], [Signal::Dialog { id: 0, .. }, Signal::Withdrawn { id: 0 }]));
    }

    #[tokio::test(start_paused = true)]
    async fn in_a_terminal_a_background_question_waits_and_holds_up_no_other() {
        let host = Host::new(drop);
        host.is_terminal.store(true, Ordering::Relaxed);
        let waiting = host.choose(Asker::BackgroundRun(RunId(1)), "Run it?", "ls", &["No", "Yes"]);
        let (waited, confirmed) = tokio::join!(tokio::time::timeout(Duration::from_secs(86_400), waiting), async {
            tokio::join!(host.confirm("Sure?", ""), async { host.reply(1, true.into()) }).0
        });
        assert!(waited.is_err() && confirmed);
    }

    #[test]
    fn a_long_dialog_shows_both_ends_and_admits_the_gap() {
        let shown = fitted(&format!("echo hi{}rm -rf ~", "\n".repeat(100)));
        assert!(shown.starts_with("echo hi") && shown.ends_with("rm -rf ~") && shown.contains("not shown"));
        assert!(shown.lines().count() <= DIALOG_LINES + 1);
    }
}
