// The lint that keeps imports pointing down finds each way of writing one that points up.
import assert from "node:assert/strict";
import fs from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { strayImports } from "../scripts/layers.mjs";

test("an import that points up is named with its line, and one that points down is not", (t) => {
  const source = fs.mkdtempSync(join(tmpdir(), "pi-deputy-layers-"));
  t.after(() => fs.rmSync(source, { recursive: true }));
  const files = {
    "lib.rs": "pub mod binding;\n\nmod engine;\nmod plan;\n\nmod store;\n\nmod run;\n",
    "binding.rs": "use napi::Env;\nuse crate::{engine, run};",
    "engine/mod.rs":
      "use crate::store::{binding, File};\n// As crate::binding does.\nmod tests {\n    use super::*;\n}",
    "engine/pool.rs": "use super::binding;\nuse napi_derive::napi;\nuse crate::plan::Plan;",
    "run.rs": "use super::*;",
    "store/file.rs": "use crate::{\n    run::{A, B},\n    engine::C,\n};\nfn f() { super::super::binding::g() }",
    "store/mod.rs": "\nfn f() { crate::engine::g() }",
    "unlisted.rs": "",
  };
  for (const [name, text] of Object.entries(files)) {
    fs.mkdirSync(dirname(join(source, name)), { recursive: true });
    fs.writeFileSync(join(source, name), text);
  }
  assert.deepEqual(strayImports(source), [
    "engine/pool.rs:3: engine uses plan, which is its peer.",
    "engine/pool.rs:2: only binding may use napi.",
    "run.rs:1: run uses binding, which is above it.",
    "run.rs:1: run uses engine, which is above it.",
    "run.rs:1: run uses plan, which is above it.",
    "run.rs:1: run uses store, which is above it.",
    "store/file.rs:1: store uses engine, which is above it.",
    "store/file.rs:5: store uses binding, which is above it.",
    "store/mod.rs:2: store uses engine, which is above it.",
    "unlisted.rs: lib.rs does not list unlisted.",
  ]);
});
