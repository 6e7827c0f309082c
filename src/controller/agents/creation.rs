//! `/split-agent`: turns a purpose and an optional guide into the prompt of a turn that creates an agent.

use super::agent::FrontMatter;
use crate::controller::context::ControllerContext;
use crate::harness;
use crate::render::{Reply, ReplyKind};
use crate::run::{PI_HARNESS, Refusal, limits, text};
use crate::store::files;

pub const MESSAGE_TYPE: &str = "split-agent-creation";
const USAGE: &str = "Say what the agent is for: /split-agent <purpose> [--instructions <file.md>]";
/// macOS turns two hyphens into a long dash. Before `from`, that is more likely punctuation.
const FLAGS: [&str; 4] = ["--instructions", "—instructions", "–instructions", "--from"];
const OFFERED_MODELS: usize = 12;
/// Words that many model ids hold, and that a purpose uses in their ordinary sense.
const ORDINARY_WORDS: [&str; 16] = [
    "code",
    "coder",
    "coding",
    "small",
    "large",
    "medium",
    "fast",
    "high",
    "low",
    "the",
    "and",
    "for",
    "with",
    "search",
    "reasoning",
    "chat",
];

/// The purpose, and the guide's path. The flag comes last.
fn parse(typed: &str) -> Result<(&str, Option<&str>), Refusal> {
    let stands_alone = |(at, flag): &(usize, &str)| {
        typed[..*at].chars().next_back().is_none_or(char::is_whitespace)
            && typed[at + flag.len()..].chars().next().is_none_or(|next| next == '=' || next.is_whitespace())
    };
    let flag = FLAGS.iter().flat_map(|flag| typed.match_indices(flag)).filter(stands_alone).max();
    let (purpose, guide) = flag.map_or((typed, None), |(at, flag)| {
        (
            &typed[..at],
            Some(typed[at + flag.len()..].trim().trim_start_matches('=').trim_matches(['"', '\'', '“', '”', '‘', '’'])),
        )
    });
    if purpose.trim().is_empty() || guide == Some("") {
        Err(Refusal::invalid(USAGE))
    } else {
        Ok((purpose.trim(), guide))
    }
}

/// Those that the purpose names in full, or else by a family or a provider.
fn matching(purpose: &str, available: &[String]) -> Vec<String> {
    let purpose = purpose.to_lowercase();
    let words = purpose
        .split(|c: char| c.is_whitespace() || ",;()\"'`".contains(c))
        .map(|word| word.trim_end_matches(['.', ':', '!', '?']));
    let words: Vec<_> = words.filter(|word| word.len() > 1 && !ORDINARY_WORDS.contains(word)).collect();
    let score = |model: &String| {
        let id = model.to_lowercase();
        let parts: Vec<_> = id.split(['/', '-', '_', ':']).collect();
        let is_part = |word: &str| {
            parts.iter().any(|part| *part == word || part.trim_end_matches(|c: char| !c.is_alphabetic()) == word)
        };
        words
            .iter()
            .map(|word| {
                if id == *word {
                    100
                } else {
                    usize::from(is_part(word) || word.contains(['-', '/']) && id.contains(word))
                }
            })
            .sum::<usize>()
    };
    let best = available.iter().map(score).max().filter(|best| *best > 0);
    available.iter().filter(|model| Some(score(model)) == best).take(OFFERED_MODELS).cloned().collect()
}

pub async fn creation_prompt(context: &ControllerContext<'_>, typed: &str) -> Result<Reply, Refusal> {
    let (purpose, guide) = parse(typed)?;
    Refusal::check_prompt("purpose", purpose)?;
    let guide = guide.map(|name| read_guide(context, name)).transpose()?;
    context.pass_trust_gate().await.map_err(|refusal| refusal.reworded(|why| format!("No agent was made. {why}")))?;
    let models = context.call.caller.models.clone().unwrap_or_default();
    let offered = matching(purpose, &models.available.iter().map(|model| model.full_id()).collect::<Vec<_>>());
    let offered = if offered.is_empty() { "none".to_owned() } else { offered.join(", ") };
    let prompt = format!(
        "For this turn only, create one agent for this project. Call split_work with `agents` to see which exist, then with \
         `create_agent`, and tell the user its name in a line. Do no other work.\n\
         - Give it a short new name, a one-line description, and a body of a few sentences on its role and its limits.\n\
         - If it is to run on another CLI, such as claude or codex, leave out `model` and `think` unless the purpose names them. The models below are pi's, and mean nothing there.\n\
         - Otherwise, unless the purpose asks for others, use the model {} and think low.\n\
         - Available models that match words of the purpose: {offered}. If it asks for a model or a family and none fits, ask the user, and invent no id.\n\
         - Set `artifact` only if it is to publish findings, `editMarkdown` only if it is to write documentation, and `harness` with `permission` only if it is to run on another CLI.\n\n\
         # Purpose\n\n{purpose}{}",
        models.resolve(None)?,
        guide.map(|guide| format!("\n\n# The user's guide to writing it\n\n{guide}")).unwrap_or_default()
    );
    context.team.state().controller.agent_purpose = purpose.to_lowercase();
    Ok(Reply::saying("").of_kind(ReplyKind::CreateAgent { prompt }))
}

/// In a `/split-agent` turn, takes pi's models from an agent on another CLI, unless the user named them. Returns a note.
pub fn drop_models_of_pi(context: &ControllerContext, keys: &mut FrontMatter) -> Option<String> {
    let harness = keys.harness.clone().filter(|name| !name.eq_ignore_ascii_case(PI_HARNESS));
    let harness = harness.filter(|_| context.call.caller.is_creating_agent == Some(true))?;
    let purpose = context.team.state().controller.agent_purpose.clone();
    let is_of_pi = |model: &String| context.can_call(model) && !purpose.contains(&model.to_lowercase());
    let mut dropped = Vec::from_iter(keys.model.take_if(|model| is_of_pi(model)));
    if let Some(choices) = &mut keys.models {
        let of_pi = choices.extract_if(.., |choice| choice.model.as_ref().is_some_and(is_of_pi));
        dropped.extend(of_pi.filter_map(|choice| choice.model));
    }
    keys.models.take_if(|choices| choices.is_empty());
    (!dropped.is_empty())
        .then(|| format!("{} was left out, since it is pi's model and not {harness}'s.", dropped.join(", ")))
}

fn read_guide(context: &ControllerContext, name: &str) -> Result<String, Refusal> {
    let path_of = |name: &str| {
        harness::in_home(name, &context.call.caller.env)
            .unwrap_or_else(|| context.project().join(name.trim_start_matches('@')))
    };
    let path = Some(path_of(name)).filter(|path| path.exists()).unwrap_or_else(|| path_of(&text::unescaped(name)));
    let shown = text::one_line(&path.to_string_lossy(), 300);
    match files::read_whole_text(&path, limits::AGENT_GUIDE_BYTES) {
        Ok(guide) if guide.trim().is_empty() => Err(Refusal::invalid(format!("The guide {shown} is empty."))),
        Ok(guide) => Ok(guide.trim().to_owned()),
        Err(error) => {
            Err(Refusal::invalid(format!("Cannot read the guide {shown}: {error}. The flag and its file come last.")))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flag_comes_last_in_either_spelling() {
        assert_eq!(parse(" A coder "), Ok(("A coder", None)));
        assert_eq!(parse("A coder --instructions \"my guide.md\""), Ok(("A coder", Some("my guide.md"))));
        assert_eq!(parse("Knows --from-file --from='g.md'"), Ok(("Knows --from-file", Some("g.md"))));
        assert_eq!(parse("A coder —instructions guide.md"), Ok(("A coder", Some("guide.md"))));
        assert!(["", "--from g.md", "A coder --instructions"].iter().all(|typed| parse(typed).is_err()));
    }

    #[test]
    fn a_family_offers_its_models_and_an_ordinary_word_none() {
        let available =
            ["acme/sonnet-4", "acme/haiku-4", "hub/qwen3-coder", "hub/gpt-5", "hub/gpt-5-mini"].map(String::from);
        assert_eq!(matching("A coder on Sonnet.", &available), ["acme/sonnet-4"]);
        assert_eq!(matching("use qwen", &available), ["hub/qwen3-coder"]);
        assert_eq!(matching("with hub/gpt-5", &available), ["hub/gpt-5"]);
        assert_eq!(matching("any acme model", &available).len(), 2);
        assert!(matching("A fast coder", &available).is_empty());
    }
}
