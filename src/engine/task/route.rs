//! Where an attempt goes on when its worker meets a usage limit or a lasting overload. No I/O and no clock.

use std::time::Duration;

use jiff::Timestamp;

use crate::engine::run_plan::RunPlan;
use crate::run::{Failure, FailureKind, limits, text};

/// The vendor's clock may be behind ours.
const RESET_MARGIN: Duration = Duration::from_secs(2);
/// The wait for a limit whose reset is not known starts at this, and doubles each time.
const FIRST_GUESS: Duration = Duration::from_secs(60);

/// The run's own worker, and then its fallbacks.
pub struct Route {
    stops: Vec<Stop>,
    at: usize,
    /// How many of the stops have been tried.
    tried: usize,
    guess: Duration,
    waited: Duration,
}

struct Stop {
    plan: RunPlan,
    /// When it is worth another try, if it has met a usage limit.
    free_at: Option<Timestamp>,
    had_second_try: bool,
}

pub struct Setback {
    /// A usage limit or an overload. `None` for a fallback that failed in another way before it did any work.
    pub failure: Option<Failure>,
    /// The worker tried more than once before it gave up.
    pub was_retried: bool,
    pub may_wait: bool,
    pub now: Timestamp,
}

pub struct Detour {
    pub plan: RunPlan,
    pub wait: Duration,
}

impl Route {
    pub fn new(own: &RunPlan, fallbacks: Vec<RunPlan>) -> Self {
        let is_stand_in = |plan: &RunPlan| own.is_stand_in || plan.spec.harness() != own.spec.harness();
        // An attempt that follows on from a fallback still has those after it.
        let with_rest = |(place, plan): (usize, &RunPlan)| RunPlan {
            is_stand_in: is_stand_in(plan),
            fallbacks: fallbacks[place + 1..].iter().cloned().map(Ok).collect(),
            ..plan.clone()
        };
        let plans = [own.clone()].into_iter().chain(fallbacks.iter().enumerate().map(with_rest));
        let stops = plans.map(|plan| Stop { plan, free_at: None, had_second_try: false }).collect();
        Self { stops, at: 0, tried: 1, guess: FIRST_GUESS, waited: Duration::ZERO }
    }

    pub fn is_on_fallback(&self) -> bool {
        self.at > 0
    }

    pub fn has_fallback(&self) -> bool {
        self.tried < self.stops.len()
    }

    /// The error is a note on why the run does not wait.
    pub fn after(&mut self, setback: &Setback) -> Result<Option<Detour>, String> {
        let Setback { failure, was_retried, may_wait, now } = *setback;
        let (has_fallback, stop) = (self.has_fallback(), &mut self.stops[self.at]);
        stop.free_at = match failure {
            Some(Failure { kind: FailureKind::UsageLimit, resets_at }) => {
                let told = resets_at.filter(|at| *at > now).and_then(|at| at.checked_add(RESET_MARGIN).ok());
                told.or_else(|| now.checked_add(self.guess).ok())
            }
            // One failed request does not show that an overload lasts.
            Some(_) if has_fallback && !was_retried && !stop.had_second_try => {
                stop.had_second_try = true;
                return Ok(Some(self.go_to(self.at, limits::OVERLOAD_PAUSE)));
            }
            _ => None,
        };
        if has_fallback {
            self.tried += 1;
            return Ok(Some(self.go_to(self.tried - 1, Duration::ZERO)));
        }
        let limited = self.stops.iter().enumerate().filter_map(|(place, stop)| Some((stop.free_at?, place)));
        let Some((free_at, place)) = limited.min().filter(|_| may_wait) else { return Ok(None) };
        let wait = Duration::try_from(free_at.duration_since(now)).unwrap_or_default();
        if self.waited + wait > limits::LIMIT_WAIT {
            let most = text::count(limits::LIMIT_WAIT.as_secs() as usize / 3600, "hour");
            return Err(format!("The limit outlasts the {most} that a run may wait."));
        }
        self.guess = (self.guess * 2).min(limits::LONGEST_LIMIT_GUESS);
        Ok(Some(self.go_to(place, wait)))
    }

    /// A message can cut a wait short, so only the time that has passed counts.
    pub fn has_waited(&mut self, time: Duration) {
        self.waited += time;
    }

    fn go_to(&mut self, place: usize, wait: Duration) -> Detour {
        self.at = place;
        Detour { plan: self.stops[place].plan.clone(), wait }
    }
}
