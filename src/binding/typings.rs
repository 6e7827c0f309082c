//! Keeps the type declarations in `index.d.ts` equal to the Rust types. `npm run typings` rewrites them.

use std::collections::BTreeMap;

use ts_rs::{Config, TS, TypeVisitor};

use super::*;
use crate::engine::{ListedPrice, Mark, ShellExit};

struct Declarations {
    config: Config,
    by_name: BTreeMap<String, String>,
}

impl TypeVisitor for Declarations {
    fn visit<T: TS + 'static + ?Sized>(&mut self) {
        let is_ours = T::output_path().is_some();
        if is_ours && !self.by_name.contains_key(&T::ident(&self.config)) {
            let declaration = format!("{}export {}\n", T::docs().unwrap_or_default(), T::decl(&self.config));
            self.by_name.insert(T::ident(&self.config), declaration);
            T::visit_dependencies(self);
        }
    }
}

#[test]
fn the_committed_types_are_the_rust_types() {
    let mut all = Declarations { config: Config::new().with_large_int("number"), by_name: BTreeMap::new() };
    macro_rules! visit {
        ($($name:ty),*) => { $(all.visit::<$name>();)* };
    }
    visit!(Board, Caller, Catalog, Completion, DelegateRequest, ListedPrice, Mail, Mark, Moment, Offer, SessionInfo);
    visit!(ShellCommand, ShellExit, SidekickReport, Signal, SubagentRequest, TypedCommand);
    visit!(AgentCall, Post, SplitRequest, TeamNews, TeamView);
    let declarations = all.by_name.into_values().collect::<Vec<_>>().join("\n");

    let committed = match std::env::var_os("PI_DEPUTY_WRITE_TYPES") {
        Some(path) => return std::fs::write(path, declarations).unwrap(),
        None => std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/index.d.ts")).unwrap(),
    };
    // The file is formatted, so only the words are compared.
    let words = |text: &str| {
        text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
    };
    assert!(words(&committed).contains(&words(&declarations)), "index.d.ts is out of date; run `npm run typings`");
}

#[test]
fn no_export_lets_a_panic_reach_node() {
    let exports = include_str!("mod.rs").split("#[napi").skip(1).filter(|export| !export.starts_with(']'));
    assert!(
        exports
            .map(|export| export.split("pub fn").next().unwrap())
            .all(|attribute| attribute.contains("catch_unwind"))
    );
}
