//! How a keeper finds its processes on macOS, which has no subreaper and no `/proc`: in the output of `ps`.
//!
//! A process gets away if it has left its parent and its group, and its environment does not show the tree's mark:
//! because it emptied or overwrote it, or because it is one of Apple's own programs, whose environment is hidden.
//! Nothing here needs macOS, so the tests run it on Linux too.

use std::time::Duration;

use uuid::Uuid;

use super::strategy::Strategy;

/// Every process, at full width, with its environment.
const LISTING: &str = if cfg!(target_os = "macos") { "-axwwE" } else { "axwwe" };

pub fn strategy() -> Strategy {
    // In the name and not the value, so that a tree inside another has both marks.
    let mark = format!("PI_DEPUTY_TREE_{}", Uuid::new_v4().simple());
    Strategy {
        shell: "/bin/sh",
        script: format!("keeper_mark={mark} keeper_listing={LISTING}\n{}", include_str!("macos.sh")),
        suspension_script: include_str!("suspension_macos.sh"),
        // Each round runs `ps`.
        tick: Duration::from_millis(100),
        before_exec: || Ok(()),
    }
}
