//! The keys that mean the same in every kind of agent file.

use super::definition::AgentDef;
use crate::run::{limits, slips, text, thinking_level};
use crate::store::front_matter::Field;

pub enum Read {
    Taken,
    /// It could not be taken as written.
    Adjusted {
        fault: String,
        outcome: &'static str,
    },
    /// The key is none of these.
    Unknown,
}

/// The error is for a value that cannot be left out safely.
pub fn read(agent: &mut AgentDef, field: &Field) -> Result<Read, String> {
    let (key, word, written) = (field.plain_key(), field.word(), as_written(field));
    let [text, name] = [field.text(), word].map(|value| Some(value.to_owned()).filter(|value| !value.is_empty()));
    match key.as_str() {
        "description" => agent.description = field.text().to_owned(),
        "model" => {
            // The last two are placeholders in pi-harness-delegate's own templates.
            let is_named = |model: &String| !["inherit", "opencode-default", "amp-default"].contains(&model.as_str());
            agent.model = field.items(word).into_iter().next().filter(is_named);
        }
        "thinking" | "think" | "effort" | "reasoningeffort" | "modelreasoningeffort" => {
            let level = thinking_level(Some(if ["none", "false"].contains(&word) { "off" } else { word }));
            agent.thinking = level.map_err(|refusal| refusal.message.trim_end_matches('.').to_owned())?;
        }
        "skill" => agent.skill = name,
        "aliases" => agent.aliases = field.items(word),
        "defaulttask" => agent.default_task = text,
        "defaultscope" => {
            agent.default_scope = if word.eq_ignore_ascii_case("diff") || word == "pr" { name } else { text }
        }
        "verify" => agent.verify = text,
        "reviewer" => agent.reviewer = name.filter(|name| !["none", "false"].contains(&name.to_lowercase().as_str())),
        "host" if !agent.format.is_foreign() => {
            (agent.needs_worktree, agent.host) = (agent.needs_worktree || name.is_some(), name)
        }
        "adddirs" => agent.add_dirs = field.items(field.text()),
        "harnesses" => match field.items(word).iter().map(|name| name.to_lowercase()).collect::<Vec<_>>() {
            names if names.iter().any(|name| name == "all") => {
                return Ok(Read::Adjusted { fault: "`harnesses` cannot be all".into(), outcome: "was ignored" });
            }
            names => agent.harnesses = names,
        },
        "maxbudgetusd" | "timeout" | "timeoutms" | "timeoutmins" | "maxturns" | "steps" | "isolation" | "rounds"
            if word.is_empty() => {}
        "maxbudgetusd" => {
            let usd = word.trim_start_matches('$').parse().ok().filter(|usd: &f64| *usd > 0.0 && usd.is_finite());
            agent.max_budget_usd = Some(usd.ok_or_else(|| format!("`{written}` must be dollars above 0, as in 0.50"))?);
        }
        "timeout" => return read_timeout(agent, field, 1.0),
        "timeoutms" => return read_timeout(agent, field, 0.001),
        "timeoutmins" => return read_timeout(agent, field, 60.0),
        "maxturns" | "steps" | "maxsteps" => {
            let turns: u32 = word.parse().map_err(|_| format!("`{written}` must be a whole number"))?;
            agent.max_turns = Some(turns).filter(|turns| *turns > 0);
        }
        "rounds" => {
            let rounds = word.parse().ok().filter(|rounds| *rounds > 0);
            agent.rounds = Some(rounds.ok_or_else(|| format!("`{written}` must be a whole number above 0"))?);
        }
        "isolation" => match word.to_lowercase().as_str() {
            "worktree" => agent.needs_worktree = true,
            "none" | "off" | "false" => {}
            _ => return Err(format!("`{written}` can only be worktree")),
        },
        _ => return Ok(Read::Unknown),
    }
    Ok(Read::Taken)
}

pub fn as_written(field: &Field) -> String {
    text::one_line(field.key.as_deref().unwrap_or_default(), 60)
}

fn read_timeout(agent: &mut AgentDef, field: &Field, seconds_per_unit: f64) -> Result<Read, String> {
    let (written, (shortest, longest)) = (as_written(field), limits::TIMEOUT_SECONDS.into_inner());
    let seconds =
        field.word().parse::<f64>().ok().map(|units| units * seconds_per_unit).filter(|time| time.is_finite());
    let seconds = seconds.or_else(|| text::seconds(field.word()));
    let seconds = seconds.ok_or_else(|| format!("`{written}` must be a time, as in 600s"))?;
    agent.timeout_sec = Some(seconds.max(shortest)).filter(|_| seconds > 0.0 && seconds <= longest);
    let outcome = if agent.timeout_sec.is_some() { "is taken as 10" } else { "was ignored" };
    Ok(match limits::TIMEOUT_SECONDS.contains(&seconds) {
        true => Read::Taken,
        false => Read::Adjusted { fault: format!("`{written}` must be 10 to 7200 seconds"), outcome },
    })
}

/// An unknown key is an error if ignoring it could lift a limit. `limiting` are the keys that set one.
pub fn check_unknown<'a>(key: &str, limiting: impl IntoIterator<Item = &'a str>) -> Result<(), String> {
    match slips::meant(key, limiting) {
        Some(known) => Err(format!("`{key}` is no key; write `{known}`")),
        None if slips::may_limit(key) => Err(format!(
            "`{key}` is no key, and may be meant as a limit. Remove it, or use `permission`, `maxBudgetUsd` or `timeout`"
        )),
        None => Ok(()),
    }
}
