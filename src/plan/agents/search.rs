//! Finds agents by words of their names and purposes, so that the catalog need not be in any request.

use super::entry::Entry;
use crate::run::slips;

/// So that "reviewing" finds "reviewer".
const STEM_CHARS: usize = 5;
const FILLERS: [&str; 10] = ["agent", "the", "for", "and", "that", "with", "use", "one", "who", "our"];

fn stems(text: &str) -> Vec<String> {
    let words = text.split(|c: char| !c.is_alphanumeric()).filter(|word| word.chars().nth(1).is_some());
    let stems =
        words.map(|word| word.to_lowercase().trim_end_matches('s').chars().take(STEM_CHARS).collect::<String>());
    stems.filter(|stem| !FILLERS.contains(&stem.as_str())).collect()
}

/// Best first. A rare word counts for more than a common one, and a word of the name for more than one of the purpose.
pub fn matching<'a>(
    entries: Vec<&'a Entry>,
    wanted: &str,
    purpose_of: impl Fn(&'a Entry) -> &'a str,
) -> Vec<&'a Entry> {
    let words: Vec<_> = entries.iter().map(|entry| (stems(&entry.name), stems(purpose_of(entry)))).collect();
    let mut scores = vec![0.0; entries.len()];
    for stem in stems(wanted) {
        let weights: Vec<_> = words
            .iter()
            .map(|(name, purpose)| 3 * u8::from(name.contains(&stem)) + u8::from(purpose.contains(&stem)))
            .collect();
        let rarity = 1.0 / (weights.iter().filter(|weight| **weight > 0).count() as f64).sqrt().max(1.0);
        scores.iter_mut().zip(weights).for_each(|(score, weight)| *score += rarity * f64::from(weight));
    }
    let is_misspelt = |entry: &Entry| slips::meant(wanted, [entry.name.as_str()]).is_some();
    let scored = entries
        .into_iter()
        .zip(scores)
        .map(|(entry, score)| (entry, if is_misspelt(entry) { score + 100.0 } else { score }));
    let mut found: Vec<_> = scored.filter(|(_, score)| *score > 0.0).collect();
    found.sort_by(|one, other| other.1.total_cmp(&one.1));
    found.into_iter().map(|(entry, _)| entry).collect()
}
