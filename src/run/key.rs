//! Names: a run's short id that people and models use, its key that is unique everywhere, and random ones.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use ts_rs::TS;

/// `a1`, `a2`, …: unique within the parent session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, TS)]
#[serde(try_from = "String", into = "String")]
#[ts(type = "string")]
pub struct RunId(pub u32);

/// One attempt of one run. Continuing a run keeps its id and starts the next attempt.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, TS)]
#[serde(try_from = "String", into = "String")]
#[ts(type = "string")]
pub struct RunKey {
    pub session: String,
    pub id: RunId,
    pub attempt: u32,
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a{}", self.0)
    }
}

impl fmt::Display for RunKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.session, self.id, self.attempt)
    }
}

impl FromStr for RunId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = text.trim().strip_prefix(['a', 'A']).and_then(|digits| digits.parse().ok());
        number.map(Self).ok_or_else(|| format!("{text:?} is not a run id"))
    }
}

impl FromStr for RunKey {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (run, attempt) = text.rsplit_once('/')?;
            let (session, id) = run.rsplit_once('/')?;
            Some(Self { session: session.to_owned(), id: id.parse().ok()?, attempt: attempt.parse().ok()? })
        };
        parse().ok_or_else(|| format!("{text:?} is not a run key"))
    }
}

/// `digits` random hexadecimal digits, at most 24.
pub fn random_hex(digits: usize) -> String {
    // These parts of the UUID hold neither its version nor its variant.
    let hex = uuid::Uuid::new_v4().simple().to_string();
    hex[..12].chars().chain(hex[20..].chars()).take(digits).collect()
}

/// Whether `name` is `prefix` and then `digits` hexadecimal digits.
pub fn is_hex_name(name: &str, prefix: &str, digits: usize) -> bool {
    name.strip_prefix(prefix).is_some_and(|hex| hex.len() == digits && hex.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

macro_rules! stored_as_text {
    ($($name:ty),*) => {$(
        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                text.parse()
            }
        }

        impl From<$name> for String {
            fn from(value: $name) -> Self {
                value.to_string()
            }
        }
    )*};
}
stored_as_text!(RunId, RunKey);
