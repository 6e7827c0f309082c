// The program `pi-deputy`, on a machine without pi.
import assert from "node:assert/strict";
import fs from "node:fs";
import { join } from "node:path";
import { HARNESSES } from "./support/harnesses.mjs";
import { deputy, PROGRAM } from "./support/hosts.mjs";
import { Sandbox, until } from "./support/sandbox.mjs";
import { Terminal } from "./support/terminal.mjs";
import { needsLinux, test } from "./support/test.mjs";

const { shell } = HARNESSES.claude;

async function withoutPi(t) {
  const box = await Sandbox.create(t, { settings: { editShell: "allow" } });
  fs.rmSync(join(box.bin, "pi"));
  return box;
}

test("it reviews, implements in a copy, continues and applies, with an exit code for each outcome", async (t) => {
  const box = await withoutPi(t);
  box.model.script("codex", { text: "Type /delegate status to see." });
  const review = await deputy(box, "codex", "review");
  assert.match(review.stdout, /^\[delegate a1 done · codex review.*Type \/delegate status to see\./s);
  assert.match(box.model.from("codex")[0].text, /STAGED-WORK/);
  assert.deepEqual([review.code, review.stderr], [0, ""]);

  box.model.script("claude", shell("echo bad > made"), { text: "Done." }, shell("echo good > made"));
  const failed = await deputy(box, "claude", "implement", "make it's file", "--worktree", '--verify=grep "good" made');
  assert.match(failed.all, /verify failed.*pi-deputy diff a2/is);
  const mended = await deputy(box, "a2", "mend it", "--json");
  assert.deepEqual([failed.code, mended.code, JSON.parse(mended.stdout).verify.ok], [1, 0, true]);
  assert.match((await deputy(box, "diff", "a2")).stdout, /^\+good$/m);
  assert.deepEqual([(await deputy(box, "apply", "a2")).code, box.read("made")], [0, "good\n"]);
  assert.deepEqual([(await deputy(box, "undo")).code, box.exists("made")], [0, false]);
});

test("help and slips start nothing", async (t) => {
  const box = await withoutPi(t);
  for (const args of [[], ["--help"], ["claude", "implement", "-h"]]) {
    const { stdout, code } = await deputy(box, ...args);
    assert.deepEqual([code, /^Usage: pi-deputy/m.test(stdout)], [0, true]);
  }
  for (const args of [
    ["apply", "a9"],
    ["stauts"],
    ["claude", "ask", "it", "--budgt=1"],
    ["claude", "fix it --allow-dangerous"],
    ["claude", "fix", "--host=box"],
  ]) {
    const { stdout, stderr, code } = await deputy(box, ...args);
    assert.deepEqual([code, stdout, stderr.length > 0], [2, "", true], `${args}: ${stdout}${stderr}`);
  }
  assert.equal(JSON.parse((await deputy(box, "apply", "a9", "--json")).stdout).isError, true);
  assert.match((await deputy(box, "status")).stdout, /claude \| .*\d+\.\d+/);
  assert.deepEqual(box.model.requests, []);
});

test("a terminal shows what the run does, and Ctrl-C leaves nothing behind", async (t) => {
  const box = await withoutPi(t);
  needsLinux();
  box.model.script("claude", shell("setsid sleep 600"));
  const terminal = Terminal.open(box, ["bash", "--norc"]);
  await terminal.enter(`"${PROGRAM}" claude implement it --worktree; echo "exit $?"`);
  await terminal.sees(/^a1 claude implement · .*sleep 600/m, 60_000);
  await until("the command", () => box.processes().some(({ command }) => command === "sleep 600"));
  terminal.press("C-c");
  await terminal.sees(/a1 interrupted.*exit 130/s);
  assert.deepEqual(
    box.processes().filter(({ command }) => !/^bash|tmux/.test(command)),
    [],
  );
  assert.match((await deputy(box, "worktrees")).stdout, /has no worktrees/);
});
