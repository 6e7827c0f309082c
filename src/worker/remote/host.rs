//! Another machine, as the user's settings name it.

use crate::harness;
use crate::run::Env;
use crate::store::settings::{HostSettings, Settings};
use crate::supervisor::{Command, find_program};

/// An entry of the setting `hosts`, for one run.
#[derive(Clone)]
pub struct Host {
    pub name: String,
    pub settings: HostSettings,
    /// That of the user's `ssh` or `kubectl`. It does not reach the far side.
    pub env: Env,
}

impl Host {
    pub fn named(name: &str, settings: &Settings, env: &Env) -> Result<Self, String> {
        Ok(Self { name: name.to_owned(), settings: settings.host(name)?.clone(), env: env.clone() })
    }

    /// Outside the project, whose files must have no say in it.
    pub(super) fn command(&self, program: &str) -> Result<Command, String> {
        let found = find_program(&harness::place(program, &self.env).to_string_lossy(), &self.env);
        let found = found.ok_or_else(|| format!("there is no `{program}` on this machine's PATH"))?;
        let folder = harness::home(&self.env).filter(|home| home.is_dir()).map_or_else(std::env::temp_dir, Into::into);
        let mut command = Command::new(found, &folder, self.env.clone());
        command.set("PWD", folder.to_string_lossy());
        Ok(command)
    }

    pub(super) fn lacks_program(&self) -> String {
        let (name, program) = (&self.name, self.settings.program());
        format!(
            "`{program}` cannot be started there. Install pi-deputy and Node, or give its path in delegate.hosts.{name}.program"
        )
    }
}
