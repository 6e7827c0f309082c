//! The setting `maxConcurrent`: a number, or an object with limits for single harnesses.

use std::collections::BTreeMap;

use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::tolerant;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Concurrency {
    /// For all harnesses together.
    #[serde(deserialize_with = "tolerant::count")]
    pub global: Option<usize>,
    /// For one harness, by its name.
    #[cfg_attr(test, schemars(with = "BTreeMap<String, usize>"))]
    pub per_harness: BTreeMap<String, tolerant::Count>,
}

/// Not an untagged enum, whose errors would not name the key inside.
pub fn read<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Concurrency, D::Error> {
    fn global<E: Error>(limit: impl Into<Value>) -> Result<Concurrency, E> {
        Ok(Concurrency { global: tolerant::count(limit.into()).map_err(E::custom)?, ..Concurrency::default() })
    }
    struct NumberOrObject;
    impl<'de> Visitor<'de> for NumberOrObject {
        type Value = Concurrency;

        fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
            f.write_str("a whole number (0 for no limit) or an object")
        }

        fn visit_u64<E: Error>(self, limit: u64) -> Result<Concurrency, E> {
            global(limit)
        }

        fn visit_f64<E: Error>(self, limit: f64) -> Result<Concurrency, E> {
            global(limit)
        }

        fn visit_str<E: Error>(self, limit: &str) -> Result<Concurrency, E> {
            global(limit)
        }

        fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<Concurrency, A::Error> {
            Concurrency::deserialize(MapAccessDeserializer::new(fields))
        }
    }
    deserializer.deserialize_any(NumberOrObject)
}
