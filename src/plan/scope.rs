//! What a run is to look at, as a section of its prompt.

use super::diff::{Diff, DiffSource, Gathered};
use super::request::RunRequest;
use crate::harness::Unreadable;
use crate::run::{Refusal, text};
use crate::workspace::changes::PullRequest;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Scope {
    diff: Option<Diff>,
    /// Paths or words. They guide the model and are not enforced.
    restriction: Option<String>,
    /// Each earlier run's account, and its changes.
    handed: Vec<(String, Option<Diff>)>,
    /// The files that the harness's model must not be shown.
    pub unreadable: Unreadable,
}

impl Scope {
    /// `default` is the agent's scope, and `resume` the session that the run continues.
    pub fn of(
        request: &RunRequest,
        default: Option<&str>,
        resume: Option<&str>,
        notes: &mut Vec<String>,
    ) -> Result<Self, Refusal> {
        let has_task = !request.task.trim().is_empty();
        let pull_request = request.pr.as_deref().map(pull_request).transpose()?;
        let mut scope =
            match (request.scope.as_deref(), default.filter(|_| pull_request.is_none() && request.from.is_none())) {
                (Some(scope), _) => Self::parse(scope)?,
                (None, Some(default)) if default.eq_ignore_ascii_case("diff") => {
                    let diff =
                        if has_task { Some(Diff::IfAny).filter(|_| resume.is_none()) } else { Some(Diff::Current) };
                    Self { diff, ..Self::default() }
                }
                (None, Some(default)) if !has_task => Self::parse(default)?,
                _ => Self::default(),
            };
        match (&scope.diff, pull_request) {
            (_, None) => {}
            (None | Some(Diff::PullRequest(_)), named) => scope.diff = Some(Diff::PullRequest(named)),
            (Some(_), Some(_)) => notes.push("The pull request was left out, because the scope is a diff too.".into()),
        }
        Ok(scope)
    }

    fn parse(scope: &str) -> Result<Self, Refusal> {
        Refusal::check_prompt("scope", scope)?;
        let (word, rest) = scope.split_once(':').map_or((scope, None), |(word, rest)| (word, Some(rest.trim())));
        let diff = match (word.trim().to_lowercase().as_str(), rest) {
            ("diff", None) => Diff::Current,
            ("diff", Some("")) => {
                return Err(Refusal::invalid("The scope \"diff:\" needs a branch or commit, as in diff:main."));
            }
            ("diff", Some(reference)) => Diff::Branch(reference.to_owned()),
            ("pr", None) => Diff::PullRequest(None),
            _ => return Ok(Self { restriction: Some(scope.to_owned()), ..Self::default() }),
        };
        Ok(Self { diff: Some(diff), ..Self::default() })
    }

    pub fn has_diff(&self) -> bool {
        self.diff.is_some() || !self.handed.is_empty()
    }

    pub fn with(self, handed: &[(String, Option<Diff>)]) -> Self {
        Self { handed: handed.into(), ..self }
    }

    pub async fn gather(&self, source: &DiffSource) -> Result<Gathered, Refusal> {
        if let Some(name) = &self.restriction
            && let Some(commit) = commit_in(name).filter(|_| !source.cwd().join(name).exists())
        {
            return Err(Refusal::invalid(format!(
                "There is no file {name}. For the changes in your checkout since that commit, use the scope diff:{commit}."
            )));
        }
        let restriction = self.restriction.as_ref().map(|scope| {
            format!("Keep to this, and look elsewhere only to understand it:\n\n{}", text::fenced("", scope))
        });
        let handed = self.handed.iter().map(|(account, diff)| (Some(account.clone()), diff));
        let (mut all, mut parts) = (Gathered::default(), Vec::new());
        for (lead, diff) in [(restriction, &self.diff)].into_iter().chain(handed) {
            parts.extend(lead);
            if let Some(diff) = diff {
                let Gathered { section, saved_in, notes } =
                    diff.gather(source, std::slice::from_ref(&self.unreadable)).await?;
                parts.extend(section);
                all.saved_in.extend(saved_in);
                all.notes.extend(notes);
            }
        }
        Ok(Gathered { section: (!parts.is_empty()).then(|| parts.join("\n\n")), ..all })
    }
}

/// The commit that `scope` names, or at which its range starts. A plain branch name is left alone, since `main` may as
/// well be a function, and so is `a.rs:10..20`.
fn commit_in(scope: &str) -> Option<&str> {
    if scope.contains(|c: char| c.is_whitespace() || ":[]*?#,".contains(c)) {
        return None;
    }
    let is_name =
        |side: &str| side.starts_with(char::is_alphanumeric) && !side.ends_with('/') && side.parse::<u32>().is_err();
    let range = scope.split_once("..").filter(|(from, to)| is_name(from) && is_name(to.trim_start_matches('.')));
    let is_commit = ["origin/", "upstream/", "HEAD~", "HEAD^"].iter().any(|start| scope.starts_with(start));
    range.map(|(from, _)| from).or(is_commit.then_some(scope))
}

fn pull_request(named: &str) -> Result<PullRequest, Refusal> {
    let parse = || {
        let (repository, number) = match named.strip_prefix("https://").or(named.strip_prefix("http://")) {
            Some(url) => {
                url.split_once("/pull/").map(|(repository, rest)| (repository, rest.split(['/', '?', '#']).next()))?
            }
            None => named.split_once('#').map_or(("", Some(named)), |(repository, number)| (repository, Some(number))),
        };
        let is_name = |part: &str| {
            !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
        };
        let is_repository = matches!(repository.split('/').count(), 2 | 3) && repository.split('/').all(is_name);
        let number = number?.parse().ok().filter(|_| is_repository || repository.is_empty())?;
        Some(PullRequest { repository: is_repository.then(|| repository.to_owned()), number })
    };
    parse().ok_or_else(|| {
        Refusal::invalid(format!(
            "{:?} names no pull request. Give a number, owner/repo#number or its URL.",
            text::one_line(named, 100)
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_commit_or_a_range_is_told_from_a_path() {
        let commits = ["main..HEAD", "v1.2...topic", "origin/main..HEAD", "HEAD~2"].map(commit_in);
        assert_eq!(commits, ["main", "v1.2", "origin/main", "HEAD~2"].map(Some));
        assert_eq!(
            ["main", "../lib", "src/../lib", "./...", "a.rs:10..20", "10..20", "app/[...slug]/*", "a.rs#L1..L2"]
                .map(commit_in),
            [None; 8]
        );
    }

    #[test]
    fn a_pull_request_is_a_number_and_perhaps_a_repository() {
        let read = |named| {
            pull_request(named).ok().map(|PullRequest { repository, number }| (repository.unwrap_or_default(), number))
        };
        assert_eq!([read("12"), read("#12")], [Some((String::new(), 12)), Some((String::new(), 12))]);
        assert_eq!(read("acme/shop#3"), Some(("acme/shop".into(), 3)));
        assert_eq!(read("https://example.com/acme/shop/pull/3/files?w=1"), Some(("example.com/acme/shop".into(), 3)));
        assert!(
            ["--web", "main", "shop#3", "https://me@example.com/a/b/pull/3", "a/b#x"]
                .iter()
                .all(|named| read(named).is_none())
        );
    }
}
