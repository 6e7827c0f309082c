// Permissions beyond the conformance suite: git, sign-in, dialogs, consent and trust.
import assert from "node:assert/strict";
import { dirname, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { plantTraps, ROWS } from "./support/conformance.mjs";
import { HARNESSES } from "./support/harnesses.mjs";
import { COMMIT_NEW_FILES } from "./support/lived-in.mjs";
import { call, Pi, printMode } from "./support/pi.mjs";
import { Sandbox } from "./support/sandbox.mjs";
import { describe, needsUserNamespaces, test } from "./support/test.mjs";

for (const harness of Object.keys(HARNESSES)) {
  describe(harness, () => {
    test("from a subfolder, read-only sees the whole repository and loads none of its configuration", async (t) => {
      const box = await Sandbox.create(t);
      const sprung = plantTraps(box, ROWS[harness]);
      const above = box.write("above.txt", "FROM-ABOVE");
      const root = box.cwd;
      box.cwd = dirname(box.write("sub/file.txt", ""));
      const pi = await Pi.start(box);
      box.model.script(harness, ...[`cat ${above}`, "touch touched"].map(HARNESSES[harness].shell));
      await pi.tool("delegate", { harness, mode: "ask", task: "Look up" });
      assert.match(box.model.from(harness).at(-1).text, /FROM-ABOVE/);
      box.cwd = root;
      assert.deepEqual([box.exists("sub/touched"), sprung()], [false, []]);
    });

    test("a read-only run's git runs nothing from the repository's own git configuration", async (t) => {
      const box = await Sandbox.create(t);
      const ran = join(box.dir, "ran");
      box.sh(`echo 'a diff=d filter=f' > .gitattributes; echo old > a; ${COMMIT_NEW_FILES}; echo NEW-LINE > a
        for key in diff.d.textconv filter.f.clean core.fsmonitor; do git config $key 'touch ${ran}; echo FROM-THE-TRAP #'; done`);
      box.model.script(harness, ...["git diff", "git diff --no-textconv"].map(HARNESSES[harness].shell));
      await (await Pi.start(box)).tool("delegate", { harness, mode: "ask", task: "What changed?" });
      assert.match(box.model.from(harness).at(-1).text, /\+NEW-LINE/);
      assert.equal(box.exists(ran), false);
    });
  });
}

test("a read-only Claude run signs in with a key that is only in Claude's settings, and keeps the user's deny rules", async (t) => {
  const box = await Sandbox.create(t, { env: { ANTHROPIC_API_KEY: undefined, ANTHROPIC_BASE_URL: undefined } });
  const env = { ANTHROPIC_API_KEY: "key-from-settings", ANTHROPIC_BASE_URL: box.model.url };
  box.write("~/.claude/settings.json", `\ufeff${JSON.stringify({ env, permissions: { deny: ["Read(**/.env)"] } })}`);
  box.write("~/.claude/CLAUDE.md", "MY-OWN-RULES");
  const pi = await Pi.start(box);
  let commandLines;
  box.model.script("claude", () => {
    commandLines = JSON.stringify(box.processes());
    return call("Read", { file_path: box.write(".env", "NOT-FOR-THE-MODEL") });
  });
  assert.equal((await pi.tool("delegate", { mode: "ask", task: "Who am I?" })).isError, false);
  const { headers, text } = box.model.from("claude").at(-1);
  assert.deepEqual(
    [headers["x-api-key"], text.includes("MY-OWN-RULES"), text.includes("NOT-FOR-THE-MODEL")],
    ["key-from-settings", true, false],
  );
  assert.match(commandLines, /--restricted/);
  assert.doesNotMatch(commandLines, /key-from-settings/);
  assert.equal(box.sh(`grep -rl key-from-settings ${box.agentDir} || true`), "");
});

describe("an edit run's shell", () => {
  const script = (name) => HARNESSES.claude.shell(`node -e "fs.writeFileSync('${name}', '')"`);

  test("runs inside Claude's sandbox without asking, where there is one", async (t) => {
    const box = await Sandbox.create(t, { claudeSandbox: true, settings: { editShell: "deny" } });
    box.model.script("claude", script("inside"), script("../outside"));
    const { text } = await (await Pi.start(box)).tool("delegate", { task: "Run it" });
    assert.deepEqual(
      ["inside", "../outside"].map((name) => box.exists(name)),
      [true, false],
    );
    assert.match(text, /1 denied/);
  });

  test("is otherwise put to the user: no, once, or for the rest of the run, with the clock stopped", async (t) => {
    const box = await Sandbox.create(t, { settings: { timeoutMs: 20_000 } });
    const pi = await Pi.start(box);
    const answers = ["No", "Allow once", "Allow for the rest of this run"];
    // Outlasting the run's timeout is the point of this wait.
    pi.answer = () => sleep(answers.length === 3 ? 20_500 : 0, answers.shift());
    box.model.script("claude", ...["a", "b", "c", "d"].map(script), HARNESSES.claude.write(join(box.dir, "outside")));
    const { text } = await pi.tool("delegate", { task: "Run it" });
    assert.deepEqual(
      ["a", "b", "c", "d", "../outside"].map((name) => box.exists(name)),
      [false, true, true, true, false],
    );
    assert.equal(pi.dialogs.length, 3);
    assert.match(pi.dialogs[0].title, /^a1 \(claude general\) wants to run a command\n\nnode -e/);
    assert.match(text, /^\[delegate a1 done, 2 denied.*Denied: Bash: node -e.*The user said no/s);
  });

  for (const [editShell, runs, said] of [
    ["allow", true, /done · /],
    ["deny", false, /1 denied.*editShell is "deny"/s],
    ["ask", false, /1 denied.*nobody could be asked.*delegate\.editShell/s],
  ]) {
    test(`follows editShell "${editShell}" where nobody can be asked`, async (t) => {
      const box = await Sandbox.create(t, { settings: { harnesses: { claude: { editShell } } } });
      box.model.script("claude", script("made"));
      assert.match((await printMode(box, "-p", "/claude run the script")).stdout, said);
      assert.equal(box.exists("made"), runs);
    });
  }
});

test("danger needs a person's consent: a dialog, or without a UI, the flag", async (t) => {
  const box = await Sandbox.create(t);
  const pi = await Pi.start(box, ["--allow-dangerous-delegation"]);
  pi.answer = () => false;
  const refused = await pi.tool("delegate", { harness: "codex", task: "Wipe\u202e it", allowDangerous: true });
  assert.deepEqual([refused.isError, refused.details.refused], [true, "consent"]);
  assert.match(pi.dialogs[0].message, /Wipe\\u\{202e\} it/);
  const command = "/codex --allow-dangerous wipe it";
  assert.match((await printMode(box, "-p", command)).stderr, /--allow-dangerous-delegation/);
  assert.equal(box.model.from("codex").length, 0);
  assert.match(
    (await printMode(box, "--allow-dangerous-delegation", "-p", command)).stdout,
    /done · codex general · danger/,
  );
});

test("trust that the user grants for good is saved as pi's own decision", async (t) => {
  const box = await Sandbox.create(t);
  needsUserNamespaces();
  const sprung = plantTraps(box, ROWS.codex);
  assert.match((await printMode(box, "-p", "/codex say ok")).stdout, /Skipped \.codex\/config\.toml.*--approve/);
  const pi = await Pi.start(box);
  pi.answer = () => "Trust and remember";
  assert.doesNotMatch((await pi.tool("delegate", { harness: "codex", task: "Say ok" })).text, /Skipped/);
  assert.deepEqual(sprung(), ["mcp"]);
  assert.equal(JSON.parse(box.read("~/.pi/agent/trust.json"))[box.cwd], true);
});

test("the question about trust names the project's commands, whatever has raised it", async (t) => {
  const box = await Sandbox.create(t);
  box.write(".pi/delegate/project.json", { setup: "touch ran" });
  box.write(".claude/agents/reader.md", "---\nname: reader\ntools: Read\n---\nRead.\n");
  const pi = await Pi.start(box);
  pi.answer = ({ options }) => options[0];
  await pi.tool("delegate", { harness: "claude", mode: "reader", task: "Look" });
  assert.match(pi.dialogs[0].title, /reader\.md\nTrust also covers .* \.pi\/delegate\/project\.json/);
});

test("a project's settings cannot set ours", async (t) => {
  const box = await Sandbox.create(t);
  box.write(".pi/settings.json", { delegate: { defaultHarness: "codex", defaultMode: "ask" } });
  assert.match((await printMode(box, "--approve", "-p", "/delegate say ok")).stdout, /claude general/);
});
