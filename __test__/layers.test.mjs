// The lint that keeps imports pointing down finds each way of writing one that points up, and each cycle.
import assert from "node:assert/strict";
import fs from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { cycles, rustImports, scriptImports } from "../scripts/imports.mjs";
import { strayImports } from "../scripts/layers.mjs";
import { test } from "./support/test.mjs";

function folderOf(t, files) {
  const source = fs.mkdtempSync(join(tmpdir(), "pi-deputy-layers-"));
  t.after(() => fs.rmSync(source, { recursive: true }));
  for (const [name, text] of Object.entries(files)) {
    fs.mkdirSync(dirname(join(source, name)), { recursive: true });
    fs.writeFileSync(join(source, name), text);
  }
  return source;
}

test("an import that points up is named with its line, and one that points down is not", (t) => {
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
  assert.deepEqual(strayImports(folderOf(t, files)), [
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

/** The cycles of a crate in which `a/one.rs` uses `a/two.rs`, with `files` laid over it. */
function rustCycles(t, files) {
  const crate = {
    "lib.rs": "mod a;",
    "a/mod.rs": "mod one;\nmod two;\npub use one::{One, make as make_one};\npub(crate) use self::two::Two;",
    "a/one.rs": "use super::Two;",
    "a/two.rs": "",
  };
  return cycles(rustImports(folderOf(t, { ...crate, ...files })));
}

test("a cycle of Rust files is found however the path is written", (t) => {
  for (const code of [
    "use super::one::One;",
    "use super::one::*;",
    "use super::One;",
    "use crate::{\n    a::{Other, one::{self, One as First}},\n};",
    "use super::one::{self as first};\nfn f() { first::make() }",
    "use crate::a;\nfn f() { a::make_one() }",
    'fn f() { g(\'"\', "//", self::super::super::a::One::new()) }',
    "mod unix {\n    use super::super::One;\n}",
    "#[cfg(any(windows, test))]\nmod windows {\n    use crate::a::One;\n}",
  ])
    assert.deepEqual(rustCycles(t, { "a/two.rs": code }), [["a/one.rs", "a/two.rs"]], code);
});

test("a mod.rs is in a cycle once it uses a file that uses it", (t) => {
  for (const code of [
    "fn f() { one::make() }",
    "pub use one::One;\npub struct Shared(One);",
    "#[cfg(unix)]\nuse two as system;\n#[cfg(windows)]\nuse one as system;\nfn f() { system::make() }",
  ]) {
    const files = { "a/mod.rs": `mod one;\nmod two;\n${code}`, "a/one.rs": "use super::Shared;" };
    assert.deepEqual(rustCycles(t, files), [["a/mod.rs", "a/one.rs"]], code);
  }
});

test("declarations, re-exports, comments, strings and tests make no cycle", (t) => {
  for (const code of [
    "use std::one::One;",
    '/// Like [`super::One`].\nconst A: [&str; 2] = ["super::One", r#"" super::One"#];',
    "mod unix {\n    use super::One;\n}",
    "#[cfg(test)]\nmod tests {\n    use crate::a::One;\n}",
    "#[cfg(all(unix, test))]\nmod tests;",
  ])
    assert.deepEqual(rustCycles(t, { "a/two.rs": code, "a/two/tests.rs": "use crate::a::One;" }), [], code);
});

test("a cycle of scripts is found through each kind of import", (t) => {
  const files = {
    "a.ts": 'import {\n  b,\n} from "./ui/b.ts";\nimport "node:fs";',
    "ui/b.ts": 'import type { C } from "../c.ts";',
    "c.ts": 'const d = () => import("./d.ts");',
    "d.ts": 'require("./e.ts");',
    "e.ts": 'export * from "./a.ts";\n// Unlike import("./outside.ts").',
    "outside.ts": 'import "./e.ts";\nimport "../elsewhere.cjs";',
  };
  assert.deepEqual(cycles(scriptImports(folderOf(t, files))), [["a.ts", "ui/b.ts", "c.ts", "d.ts", "e.ts"]]);
});
