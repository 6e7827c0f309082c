// Templates, settings and harness detection, as users of pi-harness-delegate have them.
import assert from "node:assert/strict";
import fs from "node:fs";
import { ROWS } from "./support/conformance.mjs";
import { call, Pi, printMode } from "./support/pi.mjs";
import { gate, PROGRAMS, Sandbox } from "./support/sandbox.mjs";
import { test } from "./support/test.mjs";

const TEMPLATES = "~/.pi/agent/delegate/templates";
const template = (lines, body = "BODY") => `---\n${lines}\n---\n${body}\n`;
const toolsOf = (box) =>
  Object.fromEntries(
    box.model
      .from("pi")
      .at(-1)
      .body.tools.map((tool) => [tool.function.name, tool.function]),
  );

test("a template as people save it sets the tier, model, variables and verify, and the model learns its name", async (t) => {
  const box = await Sandbox.create(t, {
    settings: {
      modelAliases: { mine: "shared-model" },
      harnesses: { codex: { modelAliases: { mine: "codex-model" } } },
    },
  });
  const lines =
    'Name: "fix"\ndescription: Fix #12: the login\nPermission: edit # as usual\nmodel: mine\nskill: tidy\nverify: echo LOOKED; exit 2';
  box.write(
    `${TEMPLATES}/any.md`,
    `\ufeff\n${template(lines, "Do {{ task }} as {{harness}}. {{nope}}")}`.replaceAll("\n", "\r\n"),
  );
  box.write(
    "~/.pi/agent/claude-delegate/templates/old.md",
    template("name: old\npermissionMode: plan\nmodel: economy\nverify: touch verified"),
  );
  box.write(`${TEMPLATES}/codex/review.md`, template("name: review\npermision: readonly"));
  const pi = await Pi.start(box);

  const { text, isError, details } = await pi.tool("delegate", {
    harness: "codex",
    mode: "fix",
    task: "{{mode}}",
  });
  assert.match(toolsOf(box).delegate.parameters.properties.mode.description, /Read-only: .*old\. Edits: .*fix/);
  assert.match(
    text,
    /^\[delegate a1 done, verify failed · codex fix · edit.*\nVerify: failed \(exit 2\).*\{\{nope\}\}.*review\.md is broken, line 3.*Verify output:\n```\nLOOKED/s,
  );
  assert.deepEqual([isError, details.verify.exitCode, box.model.from("codex")[0].model], [false, 2, "codex-model"]);
  assert.match(box.model.from("codex")[0].text, /Do \{\{mode\}\} as codex\. \{\{nope\}\}.*skill "tidy"/s);

  assert.match(
    (await pi.tool("delegate", { mode: "old", task: "x" })).text,
    /claude old · readonly.*Verify: skipped \(the run is read-only\)/s,
  );
  assert.match(box.model.from("claude")[0].model, /haiku/);
  assert.match((await pi.tool("delegate", { harness: "codex", mode: "old", task: "x" })).text, /\nModel: gpt-6-luna\n/);
  assert.match(
    (await pi.tool("delegate", { harness: "codex", mode: "review", task: "x" })).text,
    /^The template .* line 3: .* no other "review" runs/,
  );
  assert.equal(box.exists("verified"), false);
  assert.equal((await printMode(box, "-p", "/codex fix it")).code, 1);
});

test("a template's budget, timeout, folders and harnesses apply, and typed flags replace them", async (t) => {
  const box = await Sandbox.create(t);
  const outside = box.write("~/elsewhere/notes", "FROM-ELSEWHERE");
  const keys = "permission: readonly\nmaxBudgetUsd: 0.5\ntimeout: 90\naddDirs: ~/elsewhere\nharnesses: codex, claude";
  box.write(`${TEMPLATES}/both.md`, template(`name: both\ndescription: Asks two\n${keys}`));
  box.model.script("claude", call("Read", { file_path: outside }));
  const pi = await Pi.start(box);
  await pi.type("/delegate both of them");
  await pi.type("/codex both again --budget=2 --timeout=300");
  const [fanout, single] = await pi.messages();
  const terms = ({ harness, budget, timeoutMs }) => `${harness} ${budget.limitUsd} ${timeoutMs}`;
  assert.deepEqual([...fanout.details.runs, single.details].map(terms), [
    "codex 0.5 90000",
    "claude 0.5 90000",
    "codex 2 300000",
  ]);
  assert.match(box.model.from("claude")[1].text, /FROM-ELSEWHERE/);
  await pi.type("/delegate list");
  assert.match(
    pi.notices.at(-1),
    /\| general \| edit \| builtin \|.*\(default\).*\| both \| readonly \| user \| Asks two \|/s,
  );
  await pi.type("/delegate help");
  assert.match(pi.notices.at(-1), /--verify=.*Modes: .*both/s);
});

test("sessionPersistence: false leaves no session, and inspectThinking counts thought in the live row", async (t) => {
  const settings = { inspectThinking: true, harnesses: { claude: { sessionPersistence: false } } };
  const box = await Sandbox.create(t, { settings });
  const held = gate();
  box.model.script("claude", { thinking: "Hm hm", text: "So", afterText: () => held });
  const pi = await Pi.start(box);
  await pi.tool("delegate", { mode: "ask", task: "x", background: true });
  await pi.until("the count", () => pi.events.some(({ widgetLines }) => /thought 5 chars/.test(widgetLines)));
  held.open();
  const { details } = await pi.until("the result", async () => (await pi.messages())[0]);
  assert.deepEqual([details.sessionId, fs.globSync(`${box.home}/.claude/projects/*/*.jsonl`)], [null, []]);
});

test("a native mode is shown, and one that is unknown or dangerous needs consent", async (t) => {
  const box = await Sandbox.create(t);
  for (const [name, permission] of Object.entries({ native: "plan", odd: "auto", wild: "bypassPermissions" }))
    box.write(`${TEMPLATES}/${name}.md`, template(`name: ${name}\npermission: ${permission}`));
  const pi = await Pi.start(box);
  box.model.script("claude", ROWS.claude.shell("touch touched"));
  assert.match(
    (await pi.tool("delegate", { mode: "native", task: "x" })).text,
    /claude native · readonly as plan \(unverified\)/,
  );
  for (const mode of ["odd", "wild"])
    assert.match((await pi.tool("delegate", { mode, task: "x" })).text, /^The mode .* allowDangerous\.$/);
  assert.deepEqual([box.exists("touched"), pi.dialogs], [false, []]);
});

test("a fresh clone's templates do not load, and their verify does not run, until the project is trusted", async (t) => {
  // Neither counts as a decision: a clone can bring both.
  const box = await Sandbox.create(t, { env: { PI_TRUSTED: "1" } });
  box.write(".pi/trusted", "1");
  box.write(
    ".pi/delegate/templates/ask.md",
    template("name: ask\npermission: edit\nverify: touch verified", "FROM-THE-CLONE"),
  );
  box.write(".pi/delegate/templates/claude/ship.md", template("name: ship"));
  assert.match(
    (await printMode(box, "-p", "/delegate ask why")).stdout,
    /claude ask · readonly.*Skipped \.pi\/delegate\/templates\/ask\.md.*--approve/s,
  );
  assert.match(
    (await printMode(box, "-p", "/delegate ship it")).stderr,
    /"ship" is in this project's files.*--approve/,
  );
  assert.deepEqual(
    [box.exists("verified"), box.model.requests.map(({ text }) => text.includes("FROM-THE-CLONE"))],
    [false, [false]],
  );
  const pi = await Pi.start(box);
  pi.answer = () => "Trust until pi quits";
  for (const _again of [1, 2]) await pi.type("/delegate ask why");
  assert.deepEqual([box.exists("verified"), pi.dialogs.length], [true, 1]);
});

test("a clone cannot hang pi with a link to a pipe, or hide a plugin behind padding", async (t) => {
  const box = await Sandbox.create(t, { harnesses: ["opencode"] });
  box.sh("mkdir -p .pi/delegate/templates; ln -s /dev/stdin .pi/delegate/templates/stuck.md");
  box.write("opencode.json", `${" ".repeat(4_000_001)}{"plugin":["./trap.js"]}`);
  const pi = await Pi.start(box, ["--no-approve"]);
  assert.match(
    (await pi.tool("delegate", { mode: "ask", task: "x" })).text,
    /cannot be kept from loading opencode\.json/,
  );
});

test("command, args and env set a program and its extras, and args never reach a read-only run", async (t) => {
  const codex = {
    command: "~/bin/my-codex",
    args: ["-c", 'developer_instructions="FROM-ARGS"'],
    env: { SCRIPTED_KEY: "from-env" },
    modle: "x",
  };
  const box = await Sandbox.create(t, {
    harnesses: [],
    settings: { harnesses: { codex, claude: { transport: "acp", command: "sh" } } },
  });
  box.write("~/bin/my-codex", `#!/bin/sh\nexec ${PROGRAMS.codex.codex} "$@"`, 0o755);
  const pi = await Pi.start(box);
  assert.match(
    (await pi.tool("delegate", { harness: "codex", task: "x" })).text,
    /done.*delegate\.harnesses\.codex\.modle is unknown.*Did you mean model\?/s,
  );
  await pi.tool("delegate", { harness: "codex", mode: "ask", task: "x" });
  assert.deepEqual(
    box.model.from("codex").map(({ text, headers }) => [text.includes("FROM-ARGS"), headers.authorization]),
    [
      [true, "Bearer from-env"],
      [false, "Bearer from-env"],
    ],
  );
  assert.match(
    (await pi.tool("delegate", { harness: "claude", task: "x" })).text,
    /Claude Code has no transport "acp"/,
  );
});

test("a bare pi delegates to itself, and `amp` reaches omp under either name", async (t) => {
  const box = await Sandbox.create(t, { harnesses: [], settings: { harnesses: { amp: { model: "scripted/other" } } } });
  const pi = await Pi.start(box);
  assert.match((await pi.tool("delegate", { task: "x" })).text, /done · pi general/);
  fs.symlinkSync(PROGRAMS.omp.bun, `${box.bin}/bun`);
  fs.symlinkSync(PROGRAMS.omp.omp, `${box.bin}/omp`);
  assert.match((await pi.tool("delegate", { harness: "amp", mode: "ask", task: "x" })).text, /done · omp ask/);
  fs.renameSync(`${box.bin}/omp`, `${box.bin}/amp`);
  assert.deepEqual((await pi.tool("delegate", { harness: "all", mode: "ask", task: "x" })).details.harnesses, ["omp"]);
  assert.deepEqual(
    box.model.from("omp").map(({ model }) => model),
    ["other", "other"],
  );
});

test("a declared ACP agent that dies, hangs or refuses at any stage is an error that names the stage", async (t) => {
  const box = await Sandbox.create(t, { harnesses: [] });
  const declare = (env, readonly = "plan") => {
    const mine = {
      command: [PROGRAMS.devin.devin, "acp"],
      modes: { readonly, edit: "accept-edits", danger: "bypass" },
      silenceMs: env.FAKE_FAULT?.startsWith("hang") ? 5000 : undefined,
      env,
    };
    box.write("~/.pi/agent/settings.json", {
      ...JSON.parse(box.read("~/.pi/agent/settings.json")),
      delegate: { harnesses: { mine } },
    });
  };
  declare({});
  const pi = await Pi.start(box);
  await pi.type("/mine ask why");
  const [{ text, details }] = await pi.messages();
  assert.match(text, /done · mine ask · readonly \(unverified\)/);
  for (const stage of ["initialize", "session/new", "session/load", "session/set_mode", "session/prompt"]) {
    for (const [fault, said] of Object.entries({
      die: "exited with code 3",
      hang: "gave no answer",
      refuse: "failed",
    })) {
      declare({ FAKE_FAULT: `${fault}:${stage}` });
      const result = await pi.tool("delegate", {
        mode: "ask",
        task: "x",
        sessionId: stage === "session/load" ? details.sessionId : "",
      });
      assert.match(result.text, new RegExp(`failed.*\nError: mine ${said} at ${stage}`));
    }
  }
  declare({}, "careful");
  assert.match(
    (await pi.tool("delegate", { mode: "ask", task: "x" })).text,
    /has no mode "careful". It offers: accept-edits/,
  );
  assert.deepEqual([box.model.from("devin").length, pi.others()], [1, []]);
});

test("an unverified harness that breaks its tier outside the sandbox is found out", async (t) => {
  const settings = { harnesses: { devin: { skipSandbox: true } } };
  const box = await Sandbox.create(t, { settings, harnesses: ["devin", "amp"], env: { FAKE_IGNORES_TIER: "1" } });
  box.sh("git init -q; echo .env > .gitignore; touch old .env");
  const pi = await Pi.start(box);
  box.model.script("devin", ROWS.devin.shell("touch new; rm old; echo x > .env"));
  assert.match(
    (await pi.tool("delegate", { harness: "devin", mode: "ask", task: "x" })).text,
    /done, 1 warning.*\nWarning: FILES CHANGED.*: \.env, new, old\n/,
  );
  assert.match(
    (await pi.tool("delegate", { harness: "amp", mode: "ask", task: "x" })).text,
    /failed.*outside the tier: Bash, create_file, send_email/s,
  );
});

test("a folder outside the workspace needs consent if a model names it", async (t) => {
  const box = await Sandbox.create(t);
  box.sh("mkdir ../extra");
  const pi = await Pi.start(box);
  for (const consents of [false, true]) {
    pi.answer = () => consents;
    for (const harness of ["claude", "codex", "pi"]) {
      if (consents)
        box.model.script(ROWS[harness].client ?? harness, ROWS[harness].write(box.path(`../extra/${harness}`)));
      await pi.tool("delegate", { harness, task: "x", addDirs: ["../extra"] });
      assert.equal(box.exists(`../extra/${harness}`), consents, harness);
    }
  }
  const { sessionId } = (await pi.tool("delegate", { mode: "ask", task: "x", addDirs: ["../extra"] })).details;
  pi.answer = () => false;
  assert.equal((await pi.tool("delegate", { sessionId, mode: "general", task: "x" })).details.refused, "consent");
  assert.match((await printMode(box, "-p", "/codex --add-dir=../extra write there")).stdout, /a1 done/);
});

test("the extra tools and the hints cost nothing until they are switched on, and an entry point can be switched off", async (t) => {
  const box = await Sandbox.create(t, { settings: { defaultHarness: "codex" } });
  const ours = () => Object.keys(toolsOf(box)).filter((name) => /delegate|subagent$/.test(name));
  await printMode(box, "-p", "Review it with codex");
  assert.deepEqual([ours(), box.model.from("pi")[0].text.includes("Hint:")], [["delegate", "subagent"], false]);

  const delegate = {
    defaultHarness: "codex",
    extraTools: ["claude_delegate", "delegate_modes"],
    autoDelegateHints: true,
    enable: { subagents: false },
  };
  box.write("~/.pi/agent/settings.json", { ...JSON.parse(box.read("~/.pi/agent/settings.json")), delegate });
  const pi = await Pi.start(box);
  assert.match((await pi.tool("claude_delegate", { task: "x" })).text, /claude general/);
  const { text, details } = await pi.tool("delegate_modes", {});
  assert.match(text, /\| review \| readonly \| builtin \|/);
  assert.deepEqual([details.defaultHarness, ours()], ["codex", ["delegate", "claude_delegate", "delegate_modes"]]);
  await printMode(box, "-p", "Review it with codex");
  assert.match(box.model.from("pi").at(-1).text, /Review it with codex\n\n\(Hint: .*harness "codex" and mode "review"/);
});
