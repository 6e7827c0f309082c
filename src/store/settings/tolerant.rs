//! Reads settings as people write them. A wrong value is left out and named in a warning; the others still apply.

use std::path::{Component, Path};

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_path_to_error::Segment;

use crate::run::{limits, slips, text};

/// Keys that limit runs, or hold such keys. A misspelt one is read as meant.
const LIMITING_KEYS: [&str; 15] = [
    "withholdEnv",
    "sandbox",
    "executableFiles",
    "maxRounds",
    "split",
    "maxBudgetUsd",
    "sessionBudgetUsd",
    "timeoutMs",
    "editShell",
    "maxConcurrent",
    "perHarness",
    "defaultMode",
    "excludeExtensions",
    "harnesses",
    "subagents",
];

#[derive(Default)]
pub struct Faults {
    pub warnings: Vec<String>,
    /// A spending cap or a shell rule could not be read. No run may start, since it would not be held to that.
    pub lost_limit: Option<String>,
    /// Those of the warnings that are about `enable`.
    pub of_switches: Vec<String>,
}

/// `value` is found under the key `root`.
pub fn read<T: DeserializeOwned + Default>(root: &str, mut value: Value, faults: &mut Faults) -> T {
    drop_nulls(&mut value);
    loop {
        let error = match serde_path_to_error::deserialize(&value) {
            Ok(read) => return read,
            Err(error) => error,
        };
        let keys: Vec<_> = error
            .path()
            .iter()
            .map_while(|segment| if let Segment::Map { key } = segment { Some(key.as_str()) } else { None })
            .collect();
        let path = text::one_line(&[&[root], &keys[..]].concat().join("."), 200);
        let (error, last) = (error.inner().to_string(), keys.last().copied().unwrap_or_default());
        let holder = keys
            .split_last()
            .and_then(|(_, above)| above.iter().try_fold(&mut value, |inner, key| inner.get_mut(key))?.as_object_mut());
        let Some((removed, holder)) = holder.and_then(|holder| Some((holder.shift_remove(last)?, holder))) else {
            faults.warnings.push(warning(&path, &error, "was ignored"));
            return T::default();
        };
        let is_limiting = |meant: &&str| LIMITING_KEYS.contains(meant) && keys[0] != "enable";
        match meant_key(&error).filter(is_limiting).filter(|meant| !holder.contains_key(*meant)) {
            Some(meant) => {
                faults
                    .warnings
                    .push(format!("The setting {path} is unknown, and was read as {meant}. Correct its name."));
                // Everywhere else, `timeout` is in seconds.
                let seconds =
                    number(&removed).filter(|time| meant == "timeoutMs" && limits::TIMEOUT_SECONDS.contains(time));
                holder.insert(meant.to_owned(), seconds.map_or(removed, |seconds| (seconds * 1000.0).into()));
            }
            None => {
                if holds_limit(last, &removed) {
                    faults.lost_limit = Some(warning(&path, &error, "cannot be used"));
                }
                let ignored = warning(&path, &error, "was ignored");
                faults.of_switches.extend((keys[0] == "enable").then(|| ignored.clone()));
                faults.warnings.push(ignored);
            }
        }
    }
}

/// Whether a cap on spending or on rounds, a shell rule or a guard is under `key`, at any depth.
fn holds_limit(key: &str, value: &Value) -> bool {
    let inside = match value {
        Value::Object(fields) => fields.iter().any(|(key, value)| holds_limit(key, value)),
        Value::Array(items) => items.iter().any(|item| holds_limit("", item)),
        _ => false,
    };
    let (key, words) =
        (slips::plain(key), ["budget", "cost", "editshell", "maxrounds", "executablefiles", "withholdenv"]);
    inside || key == "sandbox" && *value != false || words.iter().any(|word| key.contains(word))
}

fn drop_nulls(value: &mut Value) {
    if let Value::Object(fields) = value {
        fields.retain(|_, field| !field.is_null());
        fields.values_mut().for_each(drop_nulls);
    }
}

/// For serde's error about an unknown key, which quotes that key first and then the known ones.
fn meant_key(error: &str) -> Option<&str> {
    let mut names = error.strip_prefix("unknown field ")?.split('`').skip(1).step_by(2);
    let typed = names.next()?;
    // As `maxBudget` for `maxBudgetUsd`.
    let lacks_unit = names
        .clone()
        .find(|known| known.strip_suffix("Usd").is_some_and(|stem| slips::plain(stem) == slips::plain(typed)));
    lacks_unit.or_else(|| slips::meant(typed, names))
}

fn warning(path: &str, error: &str, outcome: &str) -> String {
    if error.starts_with("unknown field ") {
        let hint = meant_key(error).map(|known| format!(" Did you mean {known}?")).unwrap_or_default();
        return format!("The setting {path} is unknown and {outcome}.{hint}");
    }
    let error =
        error.split_once("expected struct ").map_or(error.to_owned(), |(got, _)| format!("{got}expected an object"));
    format!("The setting {path} {outcome}: {}.", text::one_line(&error, 300))
}

fn checked<'de, D: Deserializer<'de>, T>(
    deserializer: D,
    expected: &str,
    convert: impl FnOnce(&Value) -> Option<T>,
) -> Result<T, D::Error> {
    let value = Value::deserialize(deserializer)?;
    convert(&value).ok_or_else(|| D::Error::custom(format!("{value} is not {expected}")))
}

fn trimmed(value: &Value) -> Option<String> {
    value.as_str().map(|name| name.trim().to_owned())
}

fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.trim().parse().ok()).filter(|number: &f64| number.is_finite())
}

fn whole_number(value: &Value) -> Option<u64> {
    number(value).filter(|number| *number >= 0.0 && number.fract() == 0.0).map(|number| number as u64)
}

pub fn name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    checked(deserializer, "a name", |value| trimmed(value).map(|name| Some(name).filter(|name| !name.is_empty())))
}

pub fn names<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    checked(deserializer, "a name or a list of names", |value| {
        let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        items.iter().map(|item| trimmed(item).filter(|name| !name.is_empty())).collect()
    })
}

/// [`names`], each of which `is_valid`. `expected` says what that is.
fn names_that<'de, D: Deserializer<'de>>(
    deserializer: D,
    expected: &str,
    is_valid: impl Fn(&str) -> bool,
) -> Result<Vec<String>, D::Error> {
    let names = names(deserializer)?;
    match names.iter().find(|name| !is_valid(name)) {
        Some(name) => Err(D::Error::custom(format!("{name:?} is not {expected}"))),
        None => Ok(names),
    }
}

pub fn places<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    names_that(deserializer, "a path that starts with / or ~/, and has no *", |name| {
        (name.starts_with("~/") || Path::new(name).is_absolute()) && !name.contains('*')
    })
}

pub fn some_places<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Vec<String>>, D::Error> {
    places(deserializer).map(Some)
}

pub fn paths_in_project<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    names_that(deserializer, "a path inside a project, such as .env.test", |name| {
        let is_plain =
            |part| matches!(part, Component::CurDir) || matches!(part, Component::Normal(part) if part != ".git");
        !name.starts_with('~') && !name.contains('*') && Path::new(name).components().all(is_plain)
    })
}

pub fn patterns_in_project<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    names_that(deserializer, "a path inside a project, such as .agent/hooks", |name| {
        !name.starts_with('~') && !Path::new(name).has_root() && glob::Pattern::new(name).is_ok()
    })
}

/// One of an enum's variants, in any case.
pub fn word<'de, D: Deserializer<'de>, T: DeserializeOwned>(deserializer: D) -> Result<Option<T>, D::Error> {
    let word = String::deserialize(deserializer)?.trim().to_lowercase();
    serde_json::from_value(word.into()).map_err(D::Error::custom)
}

pub fn above_zero<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
    checked(deserializer, "a whole number above 0", |value| whole_number(value).filter(|number| *number > 0)).map(Some)
}

pub fn switch<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    checked(deserializer, "true or false", |value| {
        value.as_bool().or_else(|| trimmed(value)?.to_lowercase().parse().ok())
    })
}

pub fn dollars<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<f64>, D::Error> {
    let with_sign = |value: &Value| number(&value.as_str()?.trim().strip_prefix('$')?.into());
    checked(deserializer, "a number above 0", |value| {
        number(value).or_else(|| with_sign(value)).filter(|usd| *usd > 0.0)
    })
    .map(Some)
}

pub fn count<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<usize>, D::Error> {
    checked(deserializer, "a whole number (0 for no limit)", whole_number).map(|count| Some(count as usize))
}

/// A [`count`] as the value in a map.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(transparent)]
pub struct Count(#[serde(deserialize_with = "count")] pub Option<usize>);
