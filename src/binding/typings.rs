//! Keeps the type declarations in `index.d.ts` and `npm/addon.d.cts` equal to the Rust types. `npm run typings`
//! rewrites them.

use std::collections::BTreeMap;
use std::path::Path;

use ts_rs::{Config, TS, TypeVisitor};

use super::public::{Context, News, Report};
use crate::app::command_line::Invocation;
use crate::app::{Catalog, CommandReply, Mail, Offer, TakenName, ToolRequest};
use crate::controller::{AgentProviders, AgentSetup, Reaction, TeamNews, TeamView};
use crate::engine::{Board, Mark, Moment};
use crate::host::{Caller, Completion, ListedPrice, SessionInfo, Signal, SubagentReport, TypedCommand};
use crate::plan::RunRequest;
use crate::render::OutputMode;
use crate::worker::{ShellCommand, ShellExit};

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
    visit!(Context, RunRequest, News, Report);
    let public = all.by_name.clone();
    visit!(Board, Caller, Catalog, Completion, ListedPrice, Mail, Mark, Moment, Offer, OutputMode, SessionInfo);
    visit!(ShellCommand, ShellExit, SubagentReport, Signal, TakenName, ToolRequest, TypedCommand);
    visit!(AgentProviders, AgentSetup, CommandReply, Invocation, Reaction, TeamNews, TeamView);
    all.by_name.retain(|name, _| !public.contains_key(name));
    check_or_write("index.d.ts", public);
    check_or_write("npm/addon.d.cts", all.by_name);
}

fn check_or_write(file: &str, by_name: BTreeMap<String, String>) {
    let declarations = by_name.into_values().collect::<Vec<_>>().join("\n");
    let committed = match std::env::var_os("PI_DEPUTY_WRITE_TYPES") {
        Some(folder) => {
            return crate::store::files::write_atomically(&Path::new(&folder).join(file), declarations.as_bytes())
                .unwrap();
        }
        None => std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(file)).unwrap(),
    };
    // The file is formatted, so only the words are compared.
    let words = |text: &str| {
        text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
    };
    assert!(words(&committed).contains(&words(&declarations)), "{file} is out of date; run `npm run typings`");
}

#[test]
fn no_export_lets_a_panic_reach_node() {
    for source in [
        include_str!("mod.rs"),
        include_str!("agent.rs"),
        include_str!("pi_engine.rs"),
        include_str!("program.rs"),
        include_str!("public.rs"),
        include_str!("shell.rs"),
    ] {
        for export in source.split("#[napi").skip(1).filter(|export| !export.starts_with(']')) {
            assert!(export.split("pub fn").next().unwrap().contains("catch_unwind"), "{export}");
        }
    }
}
