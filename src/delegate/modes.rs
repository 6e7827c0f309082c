//! Modes: a permission tier and instructions for one kind of work, from the files in `templates/`.

use std::sync::LazyLock;

use crate::run::{Permission, Refusal, text};
use crate::store::front_matter;

const BUILT_IN: [&str; 7] = [
    include_str!("../../templates/shared/ask.md"),
    include_str!("../../templates/shared/review.md"),
    include_str!("../../templates/shared/plan.md"),
    include_str!("../../templates/shared/security-audit.md"),
    include_str!("../../templates/shared/implement.md"),
    include_str!("../../templates/shared/docs.md"),
    include_str!("../../templates/shared/general.md"),
];

static MODES: LazyLock<Vec<Mode>> =
    LazyLock::new(|| BUILT_IN.map(|template| Mode::parse(template).expect("a built-in template is valid")).into());

#[derive(Debug)]
pub struct Mode {
    pub name: String,
    pub description: String,
    pub permission: Permission,
    pub default_task: Option<String>,
    /// `defaultScope: diff`.
    pub looks_at_changes: bool,
    pub instructions: String,
}

impl Mode {
    fn parse(template: &str) -> Result<Self, String> {
        let front_matter::Document { mut fields, body } = front_matter::parse(template)?;
        let mut required = |key: &str| fields.remove(key).ok_or_else(|| format!("it has no `{key}`"));
        Ok(Self {
            name: required("name")?,
            description: required("description")?,
            permission: required("permission")?.parse()?,
            default_task: fields.remove("defaulttask"),
            looks_at_changes: fields.get("defaultscope").is_some_and(|scope| scope == "diff"),
            instructions: body,
        })
    }
}

pub fn all() -> &'static [Mode] {
    &MODES
}

pub fn names(wanted: impl Fn(&Mode) -> bool) -> Vec<&'static str> {
    all().iter().filter(|mode| wanted(mode)).map(|mode| mode.name.as_str()).collect()
}

pub fn named(name: &str) -> Result<&'static Mode, Refusal> {
    all().iter().find(|mode| mode.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
        Refusal::invalid(format!(
            "{:?} is not a mode. Name one of: {}.",
            text::one_line(name, 60),
            names(|_| true).join(", ")
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_shipped_template_is_a_mode_with_its_documented_tier_and_no_model() {
        assert_eq!(names(|mode| mode.permission == Permission::Readonly), ["ask", "review", "plan", "security-audit"]);
        assert_eq!(names(|mode| mode.permission == Permission::Edit), ["implement", "docs", "general"]);
        let shipped = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/templates/shared")).unwrap();
        assert_eq!(shipped.count(), all().len());
        assert!(BUILT_IN.iter().all(|template| !front_matter::parse(template).unwrap().fields.contains_key("model")));
    }
}
