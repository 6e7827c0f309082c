//! A run's short title. Tasks that are handed out together often begin alike, so it starts where they differ.

use crate::run::{limits, text};

/// Of a longer task only the start is compared.
const COMPARED_WORDS: usize = 2_000;
/// A shared start that is shorter than this leaves room for what differs.
const SHARED_CHARS: usize = 28;

fn words(task: &str) -> Vec<&str> {
    task.split_whitespace().take(COMPARED_WORDS).collect()
}

fn starts_sentence(words: &[&str], place: usize) -> bool {
    place == 0 || words[place - 1].ends_with(['.', '!', '?', ':'])
}

pub fn derive<'a>(task: &str, others: impl IntoIterator<Item = &'a String>) -> String {
    let own = words(task);
    let shared = |other: &String| own.iter().zip(words(other)).take_while(|(one, other)| *one == other).count();
    let differs_at = others.into_iter().map(shared).filter(|count| *count < own.len()).max().unwrap_or(0);
    // "You are a careful engineer." says nothing of the task.
    let after_role = (1..own.len()).find(|place| own.starts_with(&["You", "are"]) && starts_sentence(&own, *place));
    let differs_at = differs_at.max(after_role.unwrap_or(0));
    let is_near =
        |place: &usize| own[*place..differs_at].iter().map(|word| word.len() + 1).sum::<usize>() <= SHARED_CHARS;
    let sentence = (0..=differs_at).rev().take_while(is_near).find(|place| starts_sentence(&own, *place));
    let start = sentence.unwrap_or(differs_at.saturating_sub(1));
    let rest =
        own[start..].iter().skip_while(|word| word.chars().all(|c| "#-*>".contains(c))).copied().collect::<Vec<_>>();
    text::one_line(&format!("{}{}", if sentence.is_some() { "" } else { "…" }, rest.join(" ")), limits::TITLE_CHARS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_title_starts_where_its_task_differs() {
        let titles = |tasks: [&str; 2]| tasks.map(|task| derive(task, &tasks.map(String::from)));
        assert_eq!(titles(["Fix the login", "Fix the logout"]), ["Fix the login", "Fix the logout"]);
        let [one, other] = ["routing", "cookies"].map(|area| {
            format!("You are exploring the h3 repository (a TypeScript server). Change nothing.\n\n## Area: {area}")
        });
        assert_eq!(titles([&one, &other]), ["routing", "cookies"]);
        let [one, other] =
            ["src/a", "src/b"].map(|area| format!("Read every file with the greatest care in {area} now"));
        assert_eq!(titles([&one, &other]), ["…in src/a now", "…in src/b now"]);
        assert_eq!(titles(["You are a tester. Run the suite.", ""]), ["Run the suite.", ""]);
    }
}
