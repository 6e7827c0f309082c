//! The far side's machine, as its own user has set it up. Nothing of the near side's sign-in or environment is in it.

use std::path::{Path, PathBuf};

use super::protocol::Examination;
use crate::harness::{self, Account, Registry};
use crate::run::{Env, PI_HARNESS};
use crate::store::Home;
use crate::store::settings::{Settings, SettingsFile};
use crate::supervisor::find_mechanism;
use crate::workspace::worktree::FarCopy;
use crate::workspace::{Git, confined_git_env};

pub struct FarMachine {
    pub home: Home,
    pub env: Env,
}

impl FarMachine {
    pub(super) fn settings(&self) -> Result<Settings, String> {
        SettingsFile::load(&self.home.settings()).map(|file| file.settings())
    }

    pub(super) fn cache(&self) -> PathBuf {
        harness::config_folder(&self.env, "XDG_CACHE_HOME", ".cache").join("pi-deputy/worker")
    }

    pub(super) fn env_in(&self, copy: &FarCopy) -> Env {
        confined_git_env(self.env.clone(), copy.folder())
    }

    pub(super) async fn examine(&self) -> Result<Examination, String> {
        let settings = self.settings()?;
        let registry = &Registry { settings: &settings, env: &self.env, home: &self.home };
        let row = async |name: &str| {
            let cli = registry.find(name).await.ok().filter(|cli| cli.name == name)?;
            let env = cli.env(&self.env);
            let (version, account) = tokio::join!(registry.version_of(&cli), (cli.kind.account)(&cli, &env));
            let payer = match account {
                Account::SignedIn(payer) => payer,
                Account::SignedOut => "not signed in".into(),
                Account::Unknown => "not told".into(),
            };
            Some([name.to_owned(), version, payer])
        };
        let rows =
            futures_util::future::join_all(registry.names().into_iter().filter(|name| *name != PI_HARNESS).map(row));
        let git = async { Git::plain(Path::new("/"), &self.env).ok()?.line(&["--version"]).await.ok() };
        let (rows, git, sandbox) = tokio::join!(rows, git, find_mechanism(&self.env));
        Ok(Examination {
            git,
            sandbox: sandbox.map(|mechanism| mechanism.kind()),
            harnesses: rows.into_iter().flatten().collect(),
        })
    }
}
