//! What every attempt has cost, one JSON object a line. Nothing prunes it.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufRead, BufReader, Write};

use serde::{Deserialize, Serialize};

use super::{Home, files};
use crate::run::{Finished, RunKey, Spend};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Entry {
    version: u32,
    time: jiff::Timestamp,
    key: RunKey,
    /// A harness, or `subagent`.
    worker: String,
    spend: Spend,
}

/// One entry for each leg that spent something, and at least one.
pub fn append(home: &Home, Finished { key, spec, outcome, .. }: &Finished) -> io::Result<()> {
    let snapshot = &outcome.snapshot;
    let has_spent = |(_, spend): &(_, Spend)| spend.tokens.total() > 0 || spend.usd.is_some_and(|usd| usd > 0.0);
    let hops = snapshot.hops.iter().map(|hop| (hop.harness.as_deref(), hop.spend));
    let shares = snapshot.shares.iter().map(|share| (share.harness.as_deref(), share.spend));
    let last = Some((spec.harness(), snapshot.last_leg_spend()));
    let last = last.filter(|last| has_spent(last) || snapshot.shares.is_empty());
    let (mut lines, time) = (String::new(), jiff::Timestamp::now());
    for (harness, spend) in hops.filter(has_spent).chain(shares).chain(last) {
        let worker = harness.unwrap_or("subagent").to_owned();
        let entry = Entry { version: VERSION, time, key: key.clone(), worker, spend };
        // The line feed comes first, in case a crash cut the last line short.
        lines += &format!("\n{}", serde_json::to_string(&entry)?);
    }
    files::open_appending(&home.spend_log())?.write_all(lines.as_bytes())
}

/// By worker: the number of attempts, and their spend.
pub fn totals(home: &Home) -> BTreeMap<String, (usize, Spend)> {
    let (mut totals, mut counted) = (BTreeMap::<_, (usize, Spend)>::new(), BTreeSet::new());
    let lines = std::fs::File::open(home.spend_log()).into_iter().flat_map(|file| BufReader::new(file).split(b'\n'));
    for entry in lines.map_while(Result::ok).filter_map(|line| serde_json::from_slice::<Entry>(&line).ok()) {
        let (count, spend) = totals.entry(entry.worker.clone()).or_default();
        // The legs of one attempt share its time. A key alone can repeat in another project.
        *count += usize::from(counted.insert((entry.worker, entry.key, entry.time)));
        *spend += entry.spend;
    }
    totals
}
