//! One review of a job's work. The reviewer is a worker like any other, with its own place, fallbacks and time limit.
//! It works under the job's key, so its spend is the job's and the parent hears nothing of it by itself.

use std::sync::Arc;

use super::work::{Channels, Work, before_work};
use crate::engine::progress::Progress;
use crate::engine::run_plan::{ReviewPlanner, RunPlan, Submission};
use crate::run::{Ending, Reason, Review, limits, lowest, text};

const CAUSE_CHARS: usize = 500;

pub async fn of(
    writer: &mut Work,
    channels: &mut Channels,
    planner: &dyn ReviewPlanner,
    work: Submission,
    name: &str,
) -> Review {
    let (attempt, step) = (writer.attempt.clone(), format!("review by {name}"));
    channels.transcript(&attempt).heading(&format!("Review by {name}"));
    attempt.observer.iter().for_each(|observer| observer.is_at_step(&step));
    attempt.progress().begin_review(step);
    let ending = match before_work(&attempt, channels, planner.plan(work)).await {
        Ok(Ok(plan)) => have_it_read(writer, channels, plan).await,
        Ok(Err(why)) => Ending::error(why),
        Err(stopped) => stopped,
    };
    let mut progress = attempt.progress();
    let Some(reviewer) = progress.end_review() else { return Review::unreviewed("the review was lost") };
    pass_on_remarks(&reviewer, &mut progress);
    let is_unwanted = |stop: &Ending| !matches!(stop, Ending::Failed(Reason::BudgetExceeded, _));
    progress.is_stopping |= channels.controls.stop.as_ref().is_some_and(is_unwanted);
    match (ending, reviewer.answer(usize::MAX)) {
        (Ending::Completed, (answer, _)) if reviewer.has_an_answer() => match Review::of_answer(&answer) {
            Review::Revise { findings } => {
                Review::Revise { findings: text::head(&findings, limits::RESULT_CHARS).into() }
            }
            review => review,
        },
        (Ending::Completed, _) => Review::unreviewed("the reviewer ended without an answer"),
        (Ending::Failed(Reason::Stopped | Reason::Interrupted, _), _) => Review::unreviewed("the review was stopped"),
        (Ending::Failed(_, cause), _) => {
            let kind = reviewer.requests.failure().map(|failure| format!(" ({failure})")).unwrap_or_default();
            let cause = text::one_line(&cause, CAUSE_CHARS);
            Review::unreviewed(format!("the review failed{kind}: {}", cause.trim_end_matches('.')))
        }
    }
}

async fn have_it_read(writer: &mut Work, channels: &mut Channels, plan: RunPlan) -> Ending {
    let (job_usd, spent) = (writer.attempt.plan.spec.budget_usd, writer.attempt.progress().snapshot.spend);
    let plan = within(plan, job_usd, spent.usd.unwrap_or(0.0));
    let mut reviewer = Work::new(writer.attempt.for_review(plan), None);
    let ending = match reviewer.begin_step(channels, writer.place.take()).await {
        Ok(()) => reviewer.run(channels, Vec::new()).await,
        Err(ending) => ending,
    };
    if let Ending::Failed(reason, _) = ending {
        let mut progress = reviewer.attempt.progress();
        progress.snapshot.spend.incomplete |= progress.may_miss_a_request(reason);
    }
    reviewer.close_accounts().await;
    // The writer gives it up once its next round is in the queue.
    writer.place = reviewer.place;
    ending
}

/// A budget is held against the whole job's spend, so the reviewer's own starts where that stands.
fn within(mut plan: RunPlan, job_usd: Option<f64>, spent_usd: f64) -> RunPlan {
    let spec = Arc::make_mut(&mut plan.spec);
    spec.budget_usd = lowest([job_usd, spec.budget_usd.map(|own| spent_usd + own)]);
    let fallbacks = std::mem::take(&mut plan.fallbacks).into_iter();
    let fallbacks = fallbacks.map(|fallback| fallback.map(|plan| within(plan, job_usd, spent_usd))).collect();
    RunPlan { fallbacks, ..plan }
}

fn pass_on_remarks(reviewer: &Progress, job: &mut Progress) {
    for note in &reviewer.snapshot.notes {
        if !job.snapshot.notes.contains(note) {
            job.note(&format!("The reviewer: {note}"));
        }
    }
    reviewer.snapshot.warnings.iter().for_each(|warning| job.warn(&format!("The reviewer: {warning}")));
    job.snapshot.ignores_budget |= reviewer.snapshot.ignores_budget;
}
