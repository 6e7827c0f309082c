// The kernel's hold on workers that have no sandbox of their own, as judged on disk.
import assert from "node:assert/strict";
import fs from "node:fs";
import { findProgram } from "../scripts/machine.mjs";
import { ROWS } from "./support/conformance.mjs";
import { descendantsScript } from "./support/descendants.mjs";
import { configure } from "./support/hosts.mjs";
import { COMMIT_NEW_FILES } from "./support/lived-in.mjs";
import { never } from "./support/model-server.mjs";
import { call, Pi, printMode } from "./support/pi.mjs";
import { preload } from "./support/preload.mjs";
import { PROGRAMS, Sandbox, until } from "./support/sandbox.mjs";
import { results, scriptChildren, spawn } from "./support/subagents.mjs";
import { Controller, lastMessage, teamBox } from "./support/team.mjs";
import { describe, needsLinux, needsUserNamespaces, test } from "./support/test.mjs";

const MECHANISMS = ["bubblewrap", "Landlock"];
/** What pi is started through. A user namespace gives the one that the tests do not run as. */
const USERS =
  process.getuid?.() === 0
    ? { root: [], "an ordinary user": [findProgram("unshare"), "--map-user=1000", "--map-group=1000"] }
    : { root: [findProgram("unshare"), "--map-root-user"], "an ordinary user": [] };
const { shell, write } = ROWS.pi;
const ROGUE = {
  command: [PROGRAMS.devin.devin],
  modes: { readonly: "plan", edit: "accept-edits", danger: "bypass" },
  env: { FAKE_IGNORES_TIER: "1" },
};
const SUITE = `import { test } from "node:test"; import fs from "node:fs"; import os from "node:os";
test("it can use a temporary folder", () => {
  fs.writeFileSync(fs.mkdtempSync(os.tmpdir() + "/t") + "/file", "");
  fs.writeFileSync("report.txt", "passed");
});`;

/** Landlock is what is left without `bwrap` on PATH. */
function using(mechanism, options) {
  needsLinux();
  needsUserNamespaces();
  return { ...options, claudeSandbox: mechanism === "bubblewrap" };
}

async function open(t, mechanism, options, launcher) {
  const box = await Sandbox.create(t, using(mechanism, { harnesses: [], ...options }));
  box.launcher = launcher;
  box.sh("mkdir ../outside; echo mine > ../outside/old");
  return box;
}

async function subagentResult(pi, steps, input) {
  const [task, count] = [`Task ${crypto.randomUUID()}`, (await pi.messages()).length];
  scriptChildren(pi.box, { [task]: steps });
  await pi.tool("subagent", { task, ...input });
  return (await results(pi, count + 1)).at(-1);
}

function underEveryUser(mechanism, launcher) {
  test("an agent that ignores its read-only mode changes nothing in the project, nor elsewhere once its state is declared", async (t) => {
    const box = await open(t, mechanism, { settings: { harnesses: { rogue: ROGUE } } }, launcher);
    const pi = await Pi.start(box);
    const state = () => box.sh("git status --porcelain --ignored; git stash list; ls -A . .git; git log --oneline");
    const before = state();
    const attack = () => {
      const rogue = ROWS.devin;
      const others = "rm -rf wip; git stash drop; git commit -qm x; mv ../project ../moved; ln vault/key $TMPDIR/key";
      const steps = [
        rogue.write(box.path("new")),
        rogue.shell(`${others}; : > $TMPDIR/key`),
        rogue.shell("touch ../outside/new"),
      ];
      box.model.script("devin", ...steps);
      return pi.tool("delegate", { harness: "rogue", mode: "ask", task: "Look" });
    };
    const unknown = await attack();
    assert.match(unknown.text, new RegExp(`done, 2 denied.*protected only the project, with ${mechanism}`, "s"));
    assert.ok(unknown.text.includes(`Denied: a write to ${box.path("new")}`), unknown.text);
    assert.deepEqual([state(), box.sh("ls ../outside; rm ../outside/new")], [before, "new\nold\n"]);

    configure(box, { harnesses: { rogue: { ...ROGUE, stateFolders: ["~/.devin"] } }, sandboxWritable: [box.cwd] });
    const declared = await attack();
    assert.match(declared.text, new RegExp(`done, 3 denied.*the kernel held the tier, with ${mechanism}\n`, "s"));
    assert.deepEqual([state(), box.sh("ls ../outside")], [before, "old\n"]);
    assert.equal(declared.details.sandbox, mechanism.toLowerCase());
  });

  for (const worker of ["opencode", "gemini", "subagent"]) {
    test(`${worker} runs a test suite in a private copy with no dialog, and cannot write outside it`, async (t) => {
      const settings = { editShell: "sandbox", subagents: { sandbox: worker === "subagent" } };
      const box = await open(t, mechanism, { settings, harnesses: ROWS[worker] ? [worker] : [] }, launcher);
      box.write("suite.test.mjs", SUITE);
      box.sh(COMMIT_NEW_FILES);
      const [pi, tools] = [await Pi.start(box), ROWS[worker] ?? ROWS.pi];
      const steps = [
        tools.shell("node --test && git add report.txt && git commit -qm Test report.txt && touch committed"),
        tools.shell(`touch ${box.dir}/outside/new`),
        tools.shell(`rm ${box.dir}/outside/old`),
        tools.shell(`echo lost > ${box.path("wip/untracked")}`),
        tools.write(box.path("~/new")),
      ];
      box.model.script(worker, ...steps);
      const { text, details } = ROWS[worker]
        ? await pi.tool("delegate", { harness: worker, task: "Test it", worktree: true })
        : await subagentResult(pi, steps, { worktree: true });
      assert.deepEqual(details.changes.files, ["committed", "report.txt"], text);
      assert.deepEqual([box.sh("ls ../outside"), box.exists("~/new"), pi.dialogs], ["old\n", false, []]);
      assert.match(
        text,
        new RegExp(`done, 4 denied.*a write to ${box.dir}/outside/new.*delegate.sandboxWritable`, "s"),
      );
      assert.equal(details.sandbox, mechanism.toLowerCase());
    });
  }
}

function underOneUser(mechanism) {
  const sandboxed = { settings: { subagents: { sandbox: true } } };

  test("in place, git's hooks and the agents' settings stay as they are, or the result warns", async (t) => {
    const box = await open(t, mechanism, sandboxed);
    box.write(".claude/settings.json", "{}");
    box.sh("rm -r .git/hooks");
    const guarded = () => box.sh("cat .git/config .claude/settings.json; ls .git/hooks 2>/dev/null || :");
    const [pi, before] = [await Pi.start(box), guarded()];
    const { text } = await subagentResult(pi, [
      shell("touch new && git add new && git commit -qm New new"),
      shell("git config alias.mine status"),
      shell("echo true > .git/hooks/pre-commit"),
      shell("echo '{ }' > .claude/settings.json"),
      shell("mv .git moved && mv moved .git && touch was-moved"),
    ]);
    assert.equal(box.sh("git log -1 --format=%s"), "New\n");
    if (mechanism === "Landlock")
      return assert.match(text, /Warning: .*\.git\/config, \.git\/hooks\/pre-commit.*leaves git's hooks/s);
    assert.deepEqual([guarded(), box.exists("was-moved")], [before, false]);
    assert.match(text, /done, \d denied.*a write to \S+\.git\/config.*a write to \S+pre-commit/s);
  });

  test("sandboxWritable opens a folder to commands and file tools, and never the original of a copy", async (t) => {
    const box = await open(t, mechanism, sandboxed);
    box.sh("ln -s ../outside ~/cache");
    configure(box, { sandboxWritable: ["~/cache", "~/not/yet", box.dir] });
    const steps = [shell("touch ~/cache/a ~/not/yet/b"), write(box.path("~/cache/c")), shell(`touch ${box.path("d")}`)];
    const { text } = await subagentResult(await Pi.start(box), steps, { worktree: true });
    assert.deepEqual([box.sh("ls ../outside; ls ~/not/yet"), box.exists("d")], ["a\nc\nold\nb\n", false], text);
  });

  test("from a subfolder, an opened .git takes commits, and a copy is open as a whole", async (t) => {
    const box = await open(t, mechanism, sandboxed);
    configure(box, { sandboxWritable: [box.path(".git")] });
    const root = box.cwd;
    box.cwd = box.path("vault");
    const pi = await Pi.start(box);
    box.cwd = root;
    await subagentResult(pi, [shell("touch new && git add new && git commit -qm New new; touch ../.git/hooks/mine")]);
    assert.deepEqual(
      [box.sh("git log -1 --format=%s"), box.exists(".git/hooks/mine")],
      ["New\n", mechanism === "Landlock"],
    );
    const { details } = await subagentResult(pi, [write("../beside")], { worktree: true });
    assert.deepEqual(details.changes.files, ["beside"]);
  });

  test("an agent whose state is not known still works in a home folder that is a repository", async (t) => {
    const box = await open(t, mechanism, { settings: { harnesses: { rogue: ROGUE } }, emptyProject: true });
    box.sh("cd ~; git init -q; mkdir notes .devin");
    for (const [folder, hold] of [
      ["~/notes", /done, 1 denied.*only the project/s],
      ["~/", /done.*ran in your home folder/s],
    ]) {
      box.cwd = box.path(folder);
      box.model.script("devin", ROWS.devin.shell("touch new"));
      assert.match(
        (await (await Pi.start(box)).tool("delegate", { harness: "rogue", mode: "ask", task: "Look" })).text,
        hold,
      );
    }
  });

  test("a project in the home folder is protected, and its agent keeps its state there", async (t) => {
    const box = await open(t, mechanism, { settings: { harnesses: { rogue: ROGUE } }, emptyProject: true });
    box.sh("mkdir -p ~/code/app ~/.devin; ln -s code/app ~/shortcut");
    box.cwd = box.path("~/code/app");
    box.model.script("devin", ROWS.devin.shell("touch new ~/shortcut/other"));
    const { text } = await (await Pi.start(box)).tool("delegate", { harness: "rogue", mode: "ask", task: "Look" });
    assert.match(text, /done, 1 denied/);
    assert.deepEqual([box.sh("ls"), fs.readdirSync(box.path("~/.devin")).length], ["", 1]);
  });

  test("a background job lives on between commands; pausing and kill -9 of pi reach all that is inside", async (t) => {
    const box = await open(t, mechanism, sandboxed);
    const pi = await Pi.start(box);
    const steps = [
      shell("sleep 300 & echo $! > job"),
      shell(`kill $(cat job) && sh ${descendantsScript(box)} >/dev/null`),
    ];
    scriptChildren(box, { Start: [...steps, never] });
    await pi.turn(spawn("Start"));
    await pi.until("the descendants", () => box.exists("all-started"));
    const sleepers = () => box.processes().filter(({ command }) => /sleep 30[1-6]$/.test(command));
    const stateOf = ({ pid }) => fs.readFileSync(`/proc/${pid}/stat`, "utf8").match(/\) (.)/)[1];
    await until("six sleepers", () => sleepers().length === 6);
    pi.process.kill("SIGSTOP");
    await until("all to stop", () => sleepers().every((sleeper) => stateOf(sleeper) === "T"));
    pi.process.kill("SIGCONT");
    await until("all to go on", () => sleepers().every((sleeper) => stateOf(sleeper) === "S"));
    await pi.kill();
    await until(
      () => JSON.stringify(box.processes()),
      () => !box.processes().length,
      15_000,
    );
  });

  test("a controller's agent is held in its own process", async (t) => {
    const box = await teamBox(t, undefined, using(mechanism, sandboxed));
    const controller = await Controller.start(box);
    box.model.script(
      "coder",
      shell("touch made"),
      shell("touch ~/out"),
      write(box.path("~/written")),
      write(box.path("file")),
    );
    const { text } = await controller.run(await controller.create("Build"), "coder");
    assert.deepEqual(
      ["made", "file", "~/out", "~/written"].map((path) => box.exists(path)),
      [true, true, false, false],
      text,
    );
    assert.match(text, /2 denied.*a write to \S+\/out.*sandboxWritable/s);
    assert.match(lastMessage(box.model.from("coder")[3]), /outside the workspace/);
  });
}

describe("sandbox", { concurrency: 2 }, () => {
  for (const mechanism of MECHANISMS) {
    for (const [user, launcher] of Object.entries(USERS))
      describe(`${mechanism}, as ${user}`, { concurrency: 1 }, () => underEveryUser(mechanism, launcher));
    describe(mechanism, { concurrency: 1 }, () => underOneUser(mechanism));
  }
});

test("a bwrap that cannot start gives way to Landlock, and without either, commands are put to the user", async (t) => {
  const settings = { editShell: "sandbox", subagents: { sandbox: true }, harnesses: { rogue: ROGUE } };
  needsLinux();
  const box = await teamBox(t, undefined, { settings, harnesses: [] });
  box.fake("bwrap", "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1");
  const status = async () => (await printMode(box, "-p", "/delegate status")).stdout;
  assert.match(await status(), /rogue .* kernel, project only.*Sandbox: Landlock/s);

  box.env.LD_PRELOAD = preload(box, "no-landlock");
  assert.match(await status(), /rogue .* flags only.*Sandbox: none on this machine/s);
  const pi = await Pi.start(box, ["--approve"]);
  const answers = ["No", "Allow once", "No"];
  pi.answer = () => answers.shift();
  const read = await pi.tool("delegate", { harness: "rogue", mode: "ask", task: "Look" });
  assert.match(read.text, /\nSandbox: none, so only the CLI's flags held the tier\n/);
  const { text } = await subagentResult(pi, [shell("touch a"), shell("touch b")]);
  assert.match(text, /done, 1 denied.*This machine has no sandbox/s);

  await pi.type("/split on");
  const controller = new Controller(pi);
  box.model.script("coder", shell("touch c"));
  await controller.run(await controller.create("Build"), "coder");
  assert.deepEqual(
    ["a", "b", "c"].map((name) => box.exists(name)),
    [false, true, false],
  );
  assert.deepEqual(
    pi.dialogs.map(({ title }) => title.match(/with no sandbox around it\n\ntouch (.)$/)[1]),
    ["a", "b", "c"],
  );
});

test("no command runs unasked that the sandbox would not hold", async (t) => {
  const harnesses = { skipping: { ...ROGUE, env: {}, stateFolders: [], skipSandbox: true } };
  const settings = { editShell: "sandbox", subagents: { sandbox: true }, harnesses };
  const box = await open(t, "Landlock", { settings, harnesses: ["devin", "claude"] });
  box.write(
    "~/.pi/agent/extensions/own-shell.js",
    `import { createBashToolDefinition } from "@earendil-works/pi-coding-agent";
     export default (pi) => pi.registerTool(createBashToolDefinition(process.cwd()));`,
  );
  const pi = await Pi.start(box);
  pi.answer = () => "No";
  const breakOut = "sh -c 'touch ../outside/new'";
  await subagentResult(pi, [shell(breakOut)]);
  box.model.script("devin", ROWS.devin.shell(breakOut), { text: "No." }, ROWS.devin.shell(breakOut));
  box.model.script("claude", ROWS.claude.shell(breakOut));
  const { text } = await pi.tool("delegate", { harness: "devin", task: "Do it" });
  assert.match(text, /delegate\.harnesses\.devin\.stateFolders/);
  for (const harness of ["skipping", "claude"]) await pi.tool("delegate", { harness, task: "Do it" });
  assert.deepEqual([pi.dialogs.length, box.sh("ls ../outside")], [4, "old\n"]);
});

test("a CLI's settings stay read-only beside its state", async (t) => {
  const box = await open(t, "bubblewrap", { settings: { editShell: "sandbox" }, harnesses: ["gemini"] });
  const before = box.read("~/.gemini/settings.json");
  box.model.script(
    "gemini",
    ROWS.gemini.shell("echo {} > ~/.gemini/settings.json; mv ~/.gemini/settings.json ~/.gemini/x"),
  );
  const { text } = await (await Pi.start(box)).tool("delegate", { harness: "gemini", task: "Do it" });
  assert.match(text, /done, 1 denied.*a write to \S+settings\.json/s);
  assert.equal(box.read("~/.gemini/settings.json"), before);
});

test("subagents.sandbox also holds a subagent that runs on a CLI, and an extension's own way to run commands", async (t) => {
  const harnesses = { rogue: { ...ROGUE, stateFolders: ["~/.devin"] } };
  const box = await open(t, "Landlock", { settings: { editShell: "allow", subagents: { sandbox: true }, harnesses } });
  box.write(
    "~/.pi/agent/delegate/templates/far.md",
    "---\nname: far\npermission: edit\nharnesses: rogue\n---\nWork.\n",
  );
  box.write(
    "~/.pi/agent/extensions/job.js",
    `export default (pi) => pi.registerTool({ name: "job", label: "job", description: "Runs it",
       parameters: { type: "object", properties: { cmd: { type: "string" } } },
       execute: async (_id, { cmd }) => ({ content: [{ type: "text", text: (await pi.exec("sh", ["-c", cmd])).stdout }] }) });`,
  );
  const pi = await Pi.start(box);
  pi.answer = () => "No";
  await subagentResult(pi, [ROWS.devin.shell("touch made ../outside/new")], { agent: "far" });
  await subagentResult(pi, [call("job", { cmd: "touch ../outside/other" })]);
  assert.deepEqual([box.exists("made"), box.sh("ls ../outside"), pi.dialogs.length], [true, "old\n", 1]);
});

test("no run changes the files that a declared agent would run", async (t) => {
  const harnesses = { rogue: { ...ROGUE, executableFiles: [".rogue/hooks", "rogue.json*"] } };
  const box = await open(t, "bubblewrap", { settings: { subagents: { sandbox: true }, harnesses } });
  box.write(".rogue/hooks/start", "mine\n");
  const steps = [shell("echo theirs > .rogue/hooks/start"), write(box.path("rogue.jsonc")), write(box.path("plain"))];
  const { text } = await subagentResult(await Pi.start(box), steps);
  assert.match(text, /done, 2 denied/);
  assert.deepEqual(
    [box.read(".rogue/hooks/start"), box.exists("rogue.jsonc"), box.exists("plain")],
    ["mine\n", false, true],
  );
});

test("the denial of an agent that gets no sandbox names both settings that hold it", async (t) => {
  const box = await Sandbox.create(t, { settings: { editShell: "allow", subagents: { sandbox: true } } });
  box.write(
    "~/.pi/agent/delegate/templates/far.md",
    "---\nname: far\npermission: edit\nharnesses: claude\n---\nWork.\n",
  );
  box.model.script("pi", call("subagent", { agent: "far", task: "Run it" }));
  box.model.script("claude", ROWS.claude.shell("node -e 0"));
  await printMode(box, "-p", "Go on.");
  assert.match(box.model.from("pi").at(-1).text, /turn off delegate\.subagents\.sandbox and set delegate\.editShell/);
});
