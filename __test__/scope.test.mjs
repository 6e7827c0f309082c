// What a scope puts into the prompt, and when it stops the call before anything is paid for.
import assert from "node:assert/strict";
import { HARNESSES } from "./support/harnesses.mjs";
import { call, Pi, printMode } from "./support/pi.mjs";
import { Sandbox } from "./support/sandbox.mjs";
import { test } from "./support/test.mjs";

const BRANCHED = `git init -q; add() { echo $1 > $1.txt; git add .; git commit -qm $1; }
  add BASE; git checkout -qb topic; add ON-TOPIC; git checkout -q main; add ON-MAIN; git checkout -q topic`;

/** The lines that the diff in the prompt adds. */
async function addedLines(box, command) {
  const { code, stderr } = await printMode(box, "-p", command);
  assert.equal(code, 0, stderr);
  return (
    box.model
      .from("codex")
      .at(-1)
      .text.match(/(?<=^\+)[A-Z-]+$/gm) ?? []
  );
}

test("diff covers staged, unstaged and untracked files, also before the first commit", async (t) => {
  const box = await Sandbox.create(t, { emptyProject: true });
  box.sh(
    "git init -q; echo STAGED > a; git add a; echo UNSTAGED >> a; echo UNTRACKED > b; echo IGNORED > c; echo c > .git/info/exclude",
  );
  assert.deepEqual(await addedLines(box, "/codex review --scope=diff"), ["STAGED", "UNSTAGED", "UNTRACKED"]);
});

test("a bare review takes the uncommitted changes, or on a clean tree the branch; diff:<ref> takes the branch", async (t) => {
  const box = await Sandbox.create(t, { emptyProject: true });
  box.sh(BRANCHED);
  assert.deepEqual(await addedLines(box, "/codex review"), ["ON-TOPIC"]);
  box.write("new.txt", "DIRTY\n");
  assert.deepEqual(await addedLines(box, "/codex review"), ["DIRTY"]);
  assert.deepEqual(await addedLines(box, "/codex review the error handling"), ["DIRTY"]);
  assert.deepEqual(await addedLines(box, "/codex review --scope=diff:main"), ["ON-TOPIC", "DIRTY"]);
  assert.deepEqual(await addedLines(box, "/codex review --scope=src/auth"), []);
  assert.match(box.model.from("codex").at(-1).text, /# Scope\n.*```\nsrc\/auth\n```/s);
});

test("a git failure or an empty diff stops the call", async (t) => {
  const box = await Sandbox.create(t, { emptyProject: true });
  const pi = await Pi.start(box);
  const refusal = async (input) => {
    const { text, isError } = await pi.tool("delegate", { mode: "review", task: "", ...input });
    return isError && text;
  };
  assert.match(await refusal({ scope: "diff" }), /not a git repository/);
  box.sh(`${BRANCHED}; git checkout -q main`);
  assert.match(await refusal({ scope: "diff" }), /no uncommitted changes .*nothing was started/);
  assert.match(await refusal({}), /no uncommitted changes and no changes since the merge base with main/);
  assert.match(await refusal({ scope: "diff:nowhere" }), /no branch or commit "nowhere"/);
  box.write(".git/index", "damaged");
  assert.match(await refusal({ task: "Look at the login" }), /git .* failed.*index/);
  assert.equal(box.model.from("claude").length, 0);
});

for (const harness of Object.keys(HARNESSES)) {
  test(`a read-only ${harness} run can read the part of a diff that did not fit`, async (t) => {
    const box = await Sandbox.create(t, { emptyProject: true });
    box.sh("git init -q; echo SMALL > small.txt; { echo FIRST-OF-BIG; seq 100000; } > big.txt");
    box.model.script(harness, ({ text }) => {
      const path = text.match(/Read their changes in (\S+)/)[1];
      return harness === "claude"
        ? call("Read", { file_path: path, limit: 10 })
        : HARNESSES.codex.shell(`head ${path}`);
    });
    await printMode(box, "-p", `/${harness} review`);
    const [first, second] = box.model.from(harness).map(({ text }) => text);
    assert.match(first, /\+SMALL.*big\.txt \(line 1\)/s);
    assert.deepEqual(
      [first, second].map((text) => text.includes("+FIRST-OF-BIG")),
      [false, true],
    );
  });
}
