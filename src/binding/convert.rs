//! Serde types as plain JavaScript values, and futures as promises.

use std::sync::OnceLock;

use napi::bindgen_prelude::{FromNapiValue, Object, ToNapiValue, TypeName, Unknown, ValidateNapiValue};
use napi::threadsafe_function::{ThreadsafeFunction, ThreadsafeFunctionCallMode};
use napi::{Env, Error, Result, Status, ValueType, sys};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::runtime::{Builder, Runtime};

use crate::run::contained;

const MAX_THREADS: usize = 4;
/// An overflow would end pi, and a debug build comes close to Rust's usual 2 MiB. Pages that are not used cost nothing.
const STACK_BYTES: usize = 16 << 20;

/// Crosses as `T`'s JSON shape, so each type is defined once. `scripts/typings.mjs` unwraps it in the typings.
pub struct Plain<T>(pub T);

impl<T> TypeName for Plain<T> {
    fn type_name() -> &'static str {
        "Plain"
    }

    fn value_type() -> ValueType {
        ValueType::Unknown
    }
}

impl<T: DeserializeOwned> ValidateNapiValue for Plain<T> {}

impl<T: DeserializeOwned> FromNapiValue for Plain<T> {
    unsafe fn from_napi_value(env: sys::napi_env, value: sys::napi_value) -> Result<Self> {
        // SAFETY: the caller's guarantees for `env` and `value` are those that this call needs.
        let json = unsafe { Value::from_napi_value(env, value) }?;
        serde_json::from_value(json).map(Self).map_err(|error| {
            let name = std::any::type_name::<T>().rsplit("::").next().unwrap_or_default();
            Error::new(Status::InvalidArg, format!("Not a valid {name}: {error}. See index.d.ts."))
        })
    }
}

impl<T: Serialize> ToNapiValue for Plain<T> {
    unsafe fn to_napi_value(env: sys::napi_env, plain: Self) -> Result<sys::napi_value> {
        // SAFETY: the caller's guarantee for `env` is the one that this call needs.
        unsafe { Value::to_napi_value(env, serde_json::to_value(plain.0)?) }
    }
}

/// Weak, so that it does not keep `pi -p` from exiting.
pub type Callback<T> = ThreadsafeFunction<T, Unknown<'static>, T, Status, false, true>;

pub fn tell<T: Serialize + 'static>(listener: &Callback<Plain<T>>, value: T) {
    // With `call`, an exception would end the process.
    listener.call_with_return_value(Plain(value), ThreadsafeFunctionCallMode::NonBlocking, |_, _| Ok(()));
}

/// Started by the first run, so that loading the addon starts no thread.
fn runtime() -> Result<&'static Runtime> {
    static RUNTIME: OnceLock<std::io::Result<Runtime>> = OnceLock::new();
    let start = || {
        let threads = std::thread::available_parallelism().map_or(2, usize::from).clamp(2, MAX_THREADS);
        Builder::new_multi_thread()
            .worker_threads(threads)
            .thread_name("deputy")
            .thread_stack_size(STACK_BYTES)
            .enable_all()
            .build()
    };
    RUNTIME
        .get_or_init(start)
        .as_ref()
        .map_err(|error| Error::from_reason(format!("Cannot start pi-deputy's threads: {error}")))
}

/// While the promise is pending, it keeps the process alive. A panic rejects it.
pub fn promise<T: Serialize + Send + 'static>(
    env: &Env,
    work: impl Future<Output = T> + Send + 'static,
) -> Result<Object<'_>> {
    let (runtime, work) = (runtime()?, Box::pin(work));
    let (deferred, promise) = env.create_deferred()?;
    runtime.spawn(async move {
        let result = contained(work).await;
        deferred.resolve(move |_| result.map(Plain).map_err(Error::from_reason));
    });
    Ok(promise)
}
