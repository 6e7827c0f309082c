//! `/delegate help`, which teaches by example.

use crate::plan::PlanContext;
use crate::run::text;

const HELP: &str = r#"`/delegate [harness] [agent] [flags] <task>`, or `/codex`, `/claude` and so on.

**Ask**

- `/codex review` reviews your changes, read-only.
- `/claude ask why does the login fail?` answers a question.
- `/delegate a1 and the logout?` goes on with the run a1.

**Change**

- `/claude implement add retries` edits your files. With `--worktree` it edits a copy.
- `/delegate claude:opus,codex implement add retries --verify="npm test"` has both try, each in a copy.
- `/claude implement add retries --reviewer=codex` fixes what the check and Codex find, in up to `--rounds=3`.
- `/codex review --from=a1` reviews what a1 did, before it is applied.
- `/delegate diff a1` shows a copy's changes, and `verify a1` tests them.
- `/delegate apply a1` merges them into your files, and `undo` takes that back.
- `/delegate update a1` brings your newer work into the copy, and `discard a1` drops it.

**Look**

- `watch` shows the live runs, and `stop a1` stops one.
- `history` lists past runs, and `rerun a1` repeats one.
- `worktrees` lists the copies that are not applied yet.
- `list` shows every agent, and `list --find=database` searches them.
- `status` shows the harnesses and your spend, and `config` the settings.
- `prune 30d` shows what old runs take on the disk, and with `--yes` removes it.

**Flags**

- `--scope=` is `diff`, `diff:<ref>` or paths, and `--pr=` a pull request.
- `--model=` is a name, `economy`, `balanced` or `max`, and `--thinking=` the effort.
- `--budget=` is in dollars, and `--timeout=` in seconds.
- `--host=` is another machine from your settings, and `status <host>` checks it.
- `--background` shows no overlay, and `--json` prints JSON under `pi -p`.
- `--title=`, `--add-dir=`, `--resume=` and `--allow-dangerous` are in the manual."#;

pub fn help(context: &PlanContext) -> String {
    let modes: Vec<_> = context.agents.mode_names().into_iter().map(String::from).collect();
    format!(
        "{HELP}\n\nHarnesses: {}\n\nModes: {}",
        context.registry().names().join(", "),
        text::listed(&modes, modes.len())
    )
}
