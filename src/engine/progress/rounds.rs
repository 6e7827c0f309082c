//! A job's progress from one round to the next, and while its reviewer is at work.

use std::time::Duration;

use super::tally::{Progress, SetAside};
use crate::run::{Round, RunSnapshot, Share};

impl Progress {
    /// The writer's limits on time and on turns hold for each round.
    pub fn begin_round(&mut self) {
        let earlier = std::mem::take(&mut self.clock);
        self.step_clock.add(earlier.elapsed());
        self.heard();
        (self.turns_before_round, self.snapshot.check) = (self.snapshot.turns, None);
        self.snapshot.rounds.push(Round::default());
    }

    pub fn turns_in_round(&self) -> u32 {
        self.snapshot.turns - self.turns_before_round
    }

    /// Adds to the line of the round that is under way.
    pub fn add_step(&mut self, step: String) {
        if let Some(round) = self.snapshot.rounds.last_mut() {
            round.steps.push(step);
        }
    }

    /// What is spent from here on is not the last worker's.
    pub fn close_share(&mut self, harness: Option<&str>) {
        let share = Share { harness: harness.map(String::from), spend: self.snapshot.last_leg_spend() };
        self.snapshot.shares.push(share);
        // No request is under way, so a stop leaves the spend whole.
        self.has_total = true;
    }

    pub fn is_between_rounds(&self) -> bool {
        self.review.is_some() || self.step.is_some() && !self.snapshot.rounds.is_empty() && self.requests.has_answered()
    }

    /// Keeps a message for the writer, whoever is at work.
    pub fn keep_message(&mut self, message: String) {
        match &mut self.review {
            Some(review) => review.writer.unread.push(message),
            None => self.unread.push(message),
        }
    }

    /// Sets the writer's progress aside, with its feed. The spend and the time go on.
    pub fn begin_review(&mut self, step: String) {
        let mut writer = std::mem::take(self);
        self.carry_on_from(&mut writer);
        (self.thinking_chars, self.is_admitted) = (writer.thinking_chars, true);
        self.step_clock.add(Duration::from_millis(writer.elapsed_ms()));
        self.review = Some(Box::new(SetAside { writer, step }));
    }

    /// Returns the reviewer's progress, if a review was under way.
    pub fn end_review(&mut self) -> Option<Self> {
        let writer = self.review.take()?.writer;
        let mut reviewer = std::mem::replace(self, writer);
        self.carry_on_from(&mut reviewer);
        self.step_clock.add(Duration::from_millis(reviewer.elapsed_ms().saturating_sub(self.elapsed_ms())));
        self.overlaps.append(&mut reviewer.overlaps);
        Some(reviewer)
    }

    fn carry_on_from(&mut self, other: &mut Self) {
        let RunSnapshot { spend, hops, shares, .. } = other.snapshot.clone();
        (self.snapshot.spend, self.snapshot.hops, self.snapshot.shares) = (spend, hops, shares);
        self.has_alerted = other.has_alerted;
    }
}
