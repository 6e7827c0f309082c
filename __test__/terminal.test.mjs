// The real TUI in a real terminal, in both of pi's modes.
import assert from "node:assert/strict";
import { claudeSays, HARNESSES } from "./support/harnesses.mjs";
import { never } from "./support/model-server.mjs";
import { call } from "./support/pi.mjs";
import { gate, Sandbox, until } from "./support/sandbox.mjs";
import { copies, scriptChildren, spawn } from "./support/subagents.mjs";
import { Terminal } from "./support/terminal.mjs";
import { describe, test } from "./support/test.mjs";

/** In one write, since an earlier press counts for only two seconds. */
const ESC_TWICE = "\u001b[27u\u001b[27u";
const numberedLines = (count) => Array.from({ length: count }, (_, index) => `- point ${index + 1}.`).join("\n");
const sleepers = (box) => box.processes().filter(({ command }) => command === "sleep 300").length;

for (const mode of ["fullscreen", "regular"]) {
  describe(mode, () => {
    async function opened(t, options) {
      const box = await Sandbox.create(t, options);
      return { box, terminal: await Terminal.start(box, { args: ["--tui-mode", mode] }) };
    }

    test("a delegate call shows its feed, then a result that is collapsed and expands", async (t) => {
      const { box, terminal } = await opened(t);
      const held = gate();
      const { shell } = HARNESSES.claude;
      box.model.script("pi", call("delegate", { mode: "ask", task: "What is wrong?" }));
      box.model.script("claude", { thinking: "Let me see", ...shell("ls") }, shell("cat nothing"), {
        text: numberedLines(9),
        afterText: () => held,
      });
      await terminal.enter("Go on.");
      await terminal.sees(
        /● a1 claude ask +writing.*\n.*∴ Let me see\n.*✓ Bash: ls\n.*✗ Bash: cat nothing\n.*✎ .*point 9/,
      );
      held.open();
      await terminal.sees(/✓ delegate a1 done.*point 3\.\n.*… 6 more lines \(ctrl\+o to expand\)/s);
      terminal.press("C-o");
      await terminal.sees(/Session: .*point 9\..*Transcript:/s);
    });

    test("a typed command asks for permission, has an overlay that minimizes, and stops on Esc twice", async (t) => {
      const { box, terminal } = await opened(t);
      box.model.script("claude", { text: "Starting now", ...HARNESSES.claude.shell("sh -c 'sleep 300'") });
      await terminal.enter("/claude implement the slow thing");
      await terminal.sees(/a1 \(claude implement\) wants to run a command.*sleep 300.*Allow once/s);
      terminal.press("Down", "Enter");
      await until("the command", () => sleepers(box));
      await terminal.sees(/╭─ delegate claude · implement · 1▶.*the slow thing.*▶ Bash: sh -c.*m minimize/s);
      terminal.press("m");
      await terminal.loses("m minimize");
      terminal.write("still typing");
      await terminal.sees(/● a1 claude implement: the slow thing +Bash: sh -c.*still typing.*● 1▶ · ⏱/s);
      terminal.press("C-u");
      await terminal.enter("/delegate watch");
      await terminal.sees("m minimize");
      terminal.press("Escape");
      await terminal.sees("esc again to cancel");
      terminal.write(ESC_TWICE);
      await terminal.sees(/■ delegate a1 stopped.*Starting now/s);
      assert.deepEqual([sleepers(box), box.model.from("pi").length], [0, 0]);
    });

    test("the widget has a bounded height, fits any width, and shows hostile text as text", async (t) => {
      const { box, terminal } = await opened(t);
      const tasks = Array.from(
        { length: 12 },
        (_, index) => `Task ${index + 1} 宽字符\t👩‍💻 \u001b[2J${"long ".repeat(40)}`,
      );
      const command = "sleep 300 # \u001b]0;title\u0007\u202e";
      scriptChildren(box, Object.fromEntries(tasks.map((task) => [task, [call("bash", { command })]])));
      box.model.script("pi", spawn(...tasks));
      await terminal.enter("Go on.");
      await terminal.sees(
        /● a5 Task 5 宽字符.*bash: sleep 300 # +1\.1k tok +\$0\.004 +\d+s\n +\+ 5 running, 2 queued · ↓ all runs/,
      );
      const clock = () => terminal.screen.match(/● a1 .* (\d\w*s)\n/)?.[1];
      const first = await until("the clock", clock);
      await until("the clock to go on", () => ![undefined, first].includes(clock()));
      for (const [key, view] of [[], ["Down", "Runs · 12 live"], ["Enter", "│ Activity"]]) {
        if (key) {
          terminal.press(key);
          await terminal.sees(view);
        }
        for (const columns of [200, 47, 20, 9, 100]) {
          terminal.resize(columns, 36);
          await terminal.sees(new RegExp(`^(─{${columns}}|├─{${columns - 2}}┤)$`, "m"));
        }
      }
      await terminal.sees("│ Activity");
      assert.ok(terminal.isAlive);
    });

    test("from an empty prompt, one key opens the list: watch, scroll, message and stop", async (t) => {
      const { box, terminal } = await opened(t);
      const reply = gate();
      scriptChildren(box, {
        Work: [() => reply, { text: "Partial findings", ...call("bash", { command: "sleep 300" }) }],
      });
      box.model.script("pi", spawn("Work"));
      await terminal.enter("Go on.");
      await terminal.sees(/ok\n.*↓ all runs/s);
      await until("the child's request", () => box.model.from("Work").length);
      terminal.press("Down");
      await terminal.sees("Runs · 1 live");
      terminal.press("Enter", "m");
      await terminal.enter("Check the tests too");
      await terminal.sees("a1 steered.");
      reply.open({ text: numberedLines(60), ...call("bash", { command: "true" }) });
      await terminal.sees(/point 60.*➜ Check the tests too.*▶ bash: sleep 300/s);
      terminal.press("g");
      await terminal.sees(/│ Subagent run.*G follow/s);
      terminal.press("G", "x");
      await terminal.sees("Press x again to stop a1");
      terminal.press("x");
      await terminal.sees(/status: stopped.*a1 stopped\./s);
      terminal.press("q", "q");
      await terminal.sees(/■ subagent a1 stopped.*Partial output.*Stopped by the user/s);
      assert.deepEqual([sleepers(box), box.model.from("pi").length], [0, 2]);
    });

    test("a result that is waiting when Esc is pressed is shown, and reaches the model once", async (t) => {
      const { box, terminal } = await opened(t);
      scriptChildren(box, {
        Work: [() => until("the tool", () => sleepers(box)).then(() => ({ text: "THE-FINDING" }))],
      });
      box.model.script("pi", spawn("Work"), call("bash", { command: "sleep 300" }));
      await terminal.enter("Go on.");
      await terminal.sees("✓ a1 Work");
      terminal.press("Escape");
      await terminal.sees(/✓ subagent a1 done.*THE-FINDING/s);
      await terminal.enter("And now?");
      await until("the next request", () => box.model.from("pi").at(-1).text.includes("And now?"));
      assert.deepEqual([copies(box, "THE-FINDING"), box.model.from("pi").length], [1, 3]);
    });

    test("the widget and the look of earlier calls survive /reload, and a reopened session shows its notice once", async (t) => {
      const { box, terminal } = await opened(t);
      scriptChildren(box, { Work: [never] });
      box.model.script("pi", spawn("Work"));
      await terminal.enter("Go on.");
      await terminal.sees(/ok\n.*● a1 Work/s);
      await terminal.enter("/reload");
      await terminal.sees(/subagent +Work\n.*Reloaded.*● a1 Work/s);
      terminal.press("C-d");
      await terminal.sees("Press again to quit");
      terminal.press("C-d");
      await until("pi to quit", () => !terminal.isAlive);
      const reopened = await Terminal.start(box, { args: ["--tui-mode", mode, "--continue"] });
      await reopened.sees("■ subagent a1 interrupted");
      assert.equal(reopened.screen.match(/a1 interrupted/g).length, 1);
    });
  });
}

test("a dangerous fan-out has a banner and one overlay, Esc twice cancels all of it, and history opens a transcript", async (t) => {
  const box = await Sandbox.create(t, { settings: { maxConcurrent: 1 } });
  const terminal = await Terminal.start(box);
  box.model.script("codex", { text: "Begun", ...HARNESSES.codex.shell("sleep 300") });
  terminal.write("/delegate codex,cl");
  await terminal.sees("Claude Code");
  terminal.press("Tab");
  await terminal.enter(" implement --allow-dangerous the thing");
  await terminal.sees("Let Codex, Claude Code run without any restriction?");
  terminal.press("Down", "Enter");
  await terminal.sees(
    /delegate fan-out · implement · 1▶ 1….*DANGER.*● a1 codex implement +Shell: sleep 300.*○ a2 claude implement +queued.*cancel all/s,
  );
  terminal.press("Escape");
  await terminal.sees("esc again to cancel all");
  terminal.write(ESC_TWICE);
  await terminal.sees(/■ delegate a2 stopped/);
  assert.deepEqual([sleepers(box), box.model.from("claude").length], [0, 0]);
  await terminal.enter("/delegate history");
  await terminal.sees(/❯ 1\. a2 claude · stopped · the thing/);
  terminal.press("Down", "Enter");
  await terminal.sees(/Begun.*▶ Shell: sleep 300/s);
});

test("a typed command's report is shown while the parent is busy, once, and reaches its next request", async (t) => {
  const box = await Sandbox.create(t);
  const terminal = await Terminal.start(box);
  box.model.script("pi", call("bash", { command: "until test -e go; do sleep 0.1; done" }), { text: "All read" });
  box.model.script("claude", { text: "THE-REPORT" });
  await terminal.enter("Go on.");
  await terminal.sees("until test");
  await terminal.enter("/claude ask why so");
  await terminal.sees(/✓ delegate a1 done.*THE-REPORT/s);
  box.write("go", "");
  await terminal.sees("All read");
  assert.deepEqual([terminal.screen.match(/THE-REPORT/g).length, copies(box, "THE-REPORT")], [1, 1]);
});

test("the footer's chip counts a fan-out's runs and their spend", async (t) => {
  const box = await Sandbox.create(t, { harnesses: ["claude", "codex", "devin"] });
  box.model.script("claude", { text: "Done" });
  box.model.script("codex", { status: 401 }, { status: 401 });
  box.model.script("devin", never);
  const terminal = await Terminal.start(box);
  await terminal.enter("/delegate all ask why --background");
  await terminal.sees(/● 1✓ 1✗ 1▶ · ⏱ \d+s · \$0\.001/, 30_000);
});

test("an ended subagent keeps its row for a while, and then the widget goes", async (t) => {
  const box = await Sandbox.create(t);
  const terminal = await Terminal.start(box);
  scriptChildren(box, { Work: [{ text: "Found it" }] });
  box.model.script("pi", spawn("Work"));
  await terminal.enter("Go on.");
  await terminal.sees(/✓ a1 Work/);
  await until("the row to go", () => !/a1 Work|all runs/.test(terminal.screen), 60_000);
});

test("one key puts the model's call into the background, and quitting then takes two", async (t) => {
  const box = await Sandbox.create(t);
  const terminal = await Terminal.start(box);
  await terminal.sees(/\[Extensions\]\n.*pi-deputy/);
  box.model.script("pi", call("delegate", { mode: "ask", task: "What is wrong?" }), { text: "Free again" });
  box.model.script("claude", never);
  await terminal.enter("Go on.");
  await terminal.sees("ctrl+b to background");
  terminal.press("C-b");
  await terminal.sees(/Started a1 \(claude ask\) in the background\. *\n.*Free again.*● a1 claude ask: What is wrong/s);
  terminal.press("C-d");
  await terminal.sees("Press again to quit");
  terminal.press("C-d");
  await terminal.sees("Interrupted a1.");
});

test("a person reads a contest at 60 columns, pages a diff, and applies the winner", async (t) => {
  const box = await Sandbox.create(t, { settings: { editShell: "allow" } });
  const terminal = await Terminal.start(box, { columns: 60, rows: 50 });
  box.model.script("claude", HARNESSES.claude.shell("seq 200 > long; echo last > short"), { text: "Made both" });
  box.model.script("codex", HARNESSES.codex.write("other"), { text: "Made one" });
  await terminal.enter('/delegate claude,codex implement it --verify="cat short"');
  await terminal.sees(/› it\n.*Made both.*\/delegate diff a1.*Made one.*cat: short: No such file/s, 60_000);
  assert.doesNotMatch(terminal.screen, /w[0-9a-f]{8}|delegate_changes|Session:|```/);
  await terminal.enter("/delegate diff a1");
  await terminal.sees(/╭─ a1: 2 files \+201 -0.*\+1 .*46\/20\d/s);
  assert.match(terminal.picture, /\[38;[\d;]+m\+1\b/);
  terminal.press("n");
  await terminal.sees("+last");
  terminal.press("Escape");
  await terminal.loses("esc close");
  await terminal.enter("/delegate apply a1");
  await terminal.sees("Discard the rest, a2?");
  terminal.press("Down", "Enter");
  await terminal.sees(/Applied a1.*Discarded a2/s);
});

test("200 calls at once return while their runs keep talking", async (t) => {
  const box = await Sandbox.create(t, { settings: { maxConcurrent: 0 } });
  const talk = `exec 3<> <(:); while :; do echo '${claudeSays.text("More. ")}'; read -t 1 -u 3; done`;
  box.fake("claude", `#!/bin/bash\n[ "$1" = --version ] && exit\necho '${claudeSays.init}'\n${talk}\n`);
  const terminal = await Terminal.start(box);
  const input = { harness: "claude", mode: "ask", task: "Look", background: true };
  box.model.script("pi", { calls: Array(200).fill({ name: "delegate", input }) }, { text: "ALL-STARTED" });
  await terminal.enter("Go on.");
  await terminal.sees(/ALL-STARTED.*\+ 195 running/s, 180_000);
});

test("the report of an apply shows a file's name as it is", async (t) => {
  const box = await Sandbox.create(t);
  box.model.script("pi harness", call("write", { path: "lib/__init__.py", content: "x\n" }), { text: "Done." });
  const terminal = await Terminal.start(box);
  await terminal.enter("/delegate pi implement it --worktree");
  await terminal.sees("a1 done");
  await terminal.enter("/delegate apply a1");
  await terminal.sees(/Applied a1.*lib\/__init__\.py/s);
});
