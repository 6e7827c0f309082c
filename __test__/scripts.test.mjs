// The project's own commands say what a machine lacks: before they compile, or for a test, at the end.
import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import fs from "node:fs";
import { join } from "node:path";
import { NODE, ROOT } from "../scripts/toolchain.mjs";
import { Sandbox } from "./support/sandbox.mjs";
import { test } from "./support/test.mjs";

const node = (box, args, env) => spawnSync(NODE, args, { cwd: box.cwd, env: { ...box.env, ...env }, encoding: "utf8" });

test("a missing or old Rust, a missing linker and a missing git are named before anything is built", async (t) => {
  const box = await Sandbox.create(t, { emptyProject: true });
  const complaints = () =>
    ["demo", "start", "test"].map((command) => {
      const { status, stderr } = node(box, [join(ROOT, "scripts/run.mjs"), command]);
      assert.equal(status, 1);
      return stderr;
    });
  for (const said of complaints()) assert.match(said, /cargo was not found.*rustup\.rs/);
  box.fake("cargo", `#!/bin/sh\necho "$@" >> ${box.dir}/asked; echo 'cargo 1.9.0'`);
  fs.rmSync(join(box.bin, "git"));
  for (const said of complaints()) assert.match(said, /this is 1\.9\. Run `rustup update`.*linker.*git was not found/s);
  assert.equal(box.read(`${box.dir}/asked`), "--version\n".repeat(3));
});

test("a test that cannot run is named and counted with its reason, and fails in CI", async (t) => {
  const box = await Sandbox.create(t);
  box.write(
    "some.test.mjs",
    `import { systemTool, test } from "${ROOT}/__test__/support/test.mjs";
    test("draws", () => systemTool("tmux"));
    test("commits", () => systemTool("git"));`,
  );
  box.write(
    "suite.mjs",
    `import { spawnSync } from "node:child_process";
    import { collectLeftOut } from "${ROOT}/scripts/left-out.mjs";
    collectLeftOut();
    process.exitCode = spawnSync(process.execPath, ["--test", "some.test.mjs"]).status;`,
  );
  const { status, stdout } = node(box, ["suite.mjs"]);
  assert.deepEqual(
    [status, stdout],
    [0, "\nLeft out for lack of tmux: 1\n  draws\n\nTests left out on this machine: 1\n"],
  );
  assert.equal(node(box, ["suite.mjs"], { CI: "true" }).status, 1);
  assert.equal(node(box, ["--test", "some.test.mjs"]).status, 1, "with nobody to name it, it fails");
});
