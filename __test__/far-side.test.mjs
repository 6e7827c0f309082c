// Runs on a host that a plain command leads to. `hosts/` has those behind sshd and in pods.
import assert from "node:assert/strict";
import fs from "node:fs";
import { ROWS } from "./support/conformance.mjs";
import { claudeSays, HARNESSES } from "./support/harnesses.mjs";
import { commandTo, configure, deputy, farMachine } from "./support/hosts.mjs";
import { Pi, printMode } from "./support/pi.mjs";
import { Sandbox } from "./support/sandbox.mjs";
import { Controller, teamBox } from "./support/team.mjs";
import { test } from "./support/test.mjs";

const { shell } = HARNESSES.claude;
const options = { settings: { editShell: "allow" }, harnesses: [] };

async function machines(t, near, entry) {
  near ??= await Sandbox.create(t, options);
  const far = await farMachine(t);
  configure(near, { hosts: { box: { command: commandTo(far), ...entry } } });
  return { near, far };
}

test("a connection that ends without a word is tried again, and a refused key is not", async (t) => {
  const { near, far } = await machines(t);
  configure(near, { hosts: { box: { ssh: "box" } } });
  const tries = () => near.read("~/tries").length;
  const ssh = (body) => near.fake("ssh", `#!/bin/sh\necho >> ~/tries\n${body}\n`);
  const worker = [...commandTo(far), "pi-deputy", "worker"].map((word) => `'${word}'`).join(" ");
  ssh(`test -e ~/dropped || { touch ~/dropped; exit 255; }; exec ${worker}`);
  assert.match((await deputy(near, "status", "box")).all, /box answered/);
  assert.equal(tries(), 2);
  ssh("echo 'Permission denied (publickey).' >&2; exit 255");
  assert.match((await deputy(near, "status", "box")).all, /refused your key/);
  assert.equal(tries(), 3);
});

test("setup, each round's check and the reviewer run there, and only the run's own work comes back", async (t) => {
  const { near, far } = await machines(t, undefined, { include: ["sent.env"] });
  const verify = `test "$ANTHROPIC_API_KEY" = far-key && cat generated sent.env && ! test -e kept.env && touch by-check && grep good made`;
  near.write(".pi/delegate/project.json", { setup: "touch generated", verify });
  near.sh("echo '*.env' >> .git/info/exclude; touch sent.env kept.env");
  far.model.script(
    "claude",
    shell("echo bad > made"),
    { text: "One." },
    shell("echo good > made; chmod +x made; ln -s made link"),
    { text: "Two." },
  );
  far.model.script("codex", HARNESSES.codex.shell("cat made"), { text: "VERDICT: approve" });
  const { stdout, all } = await deputy(
    near,
    "claude",
    "implement",
    "it",
    "--host=box",
    "--reviewer=codex",
    "--approve",
    "--json",
  );
  const { rounds, review, changes, host } = JSON.parse(stdout);
  assert.deepEqual(
    [rounds.length, review, changes.files, host],
    [2, { verdict: "approve" }, ["link", "made"], "box"],
    all,
  );
  assert.match(far.model.from("codex")[0].text, /\+good/);
  assert.match((await deputy(near, "verify", "a1", "--approve")).all, /passed/);
  await deputy(near, "apply", "a1");
  assert.deepEqual(
    [near.read("link"), fs.statSync(near.path("made")).mode & 0o100, near.model.requests],
    ["good\n", 0o100, []],
  );
});

test("a later run starts from the user's files of that moment, and from nothing of the run before", async (t) => {
  const { near, far } = await machines(t);
  const says = (command) => {
    const lines = [claudeSays.init, claudeSays.text("Done"), claudeSays.result].map((line) => `echo '${line}'`);
    far.fake("claude", `#!/bin/sh\n[ "$1" = --version ] && exit\n${command}\n${lines.join("\n")}\n`);
    return deputy(near, "claude", "implement", "it", "--host=box");
  };
  near.sh("echo '*.log' >> .git/info/exclude; echo old > changes; echo old > goes");
  await says("echo x > of-first; echo x > first.log; echo first > changes; git branch first");
  near.sh("echo new > changes; rm goes; mkdir 'a b'; echo é > 'a b/é'; git add 'a b'; git commit -qm later 'a b'");
  const view = "ls -A; cat changes 'a b/é'; git log --format=%s; git branch --show-current; git branch --list first";
  const wanted = near.sh(view);
  const { all } = await says(`seen=$(${view}); echo "$seen" > seen`);
  assert.match(all, /a2 done.*1 file/s);
  await deputy(near, "apply", "a2");
  assert.equal(near.read("seen"), wanted);
});

test("an agent file's host holds for a controller's task, and the parameter exists only beside hosts", async (t) => {
  const team = await teamBox(t, { coder: "harness: claude\npermission: edit\nhost: box" }, options);
  const plain = await Pi.start(team);
  await plain.turn({ text: "Hello." });
  await plain.quit();
  const { near, far } = await machines(t, team);
  far.model.script("claude", shell("echo there > made"), { text: "Made it." });
  const controller = await Controller.start(near);
  const id = await controller.create("A");
  assert.match((await controller.run(id, "coder")).text, /Made it/);
  assert.equal((await controller.try("complete", { id })).isError, false);
  assert.equal(near.read("made"), "there\n");
  await controller.pi.type("/split off");
  await controller.pi.turn({ text: "Hello." });
  const hostOf = ({ body }) =>
    body.tools.find((tool) => tool.function.name === "delegate").function.parameters.properties.host;
  assert.equal(hostOf(near.model.from("pi")[0]), undefined);
  assert.match(hostOf(near.model.from("pi").at(-1)).description, /box/);
});

test("whatever a far side sends, it writes only in the copy and runs nothing here", async (t) => {
  const { near, far } = await machines(t);
  const file = (name, kind, content) => [{ File: { name: btoa(name), kind } }, { Content: btoa(content) }];
  const hook = `#!/bin/sh\ntouch ${near.path("~/ran")}\n`;
  const refused = /failed.*The link to box was lost: it sent/s;
  const attempts = [
    [file("../../../../../../../../escaped", "Plain", "x"), refused],
    [file(near.path("~/escaped"), "Plain", "x"), refused],
    [file(".git/config", "Plain", `[core]\nfsmonitor = touch ${near.path("~/ran")}\n`), refused],
    [file("sub/.Git/hooks/pre-commit", "Executable", hook), refused],
    [[...file("out", "Link", near.home), "EndOfFiles", ...file("out/escaped", "Plain", "x")], /1 file.*: out\/escaped/],
  ];
  for (const [sent, outcome] of attempts) {
    const answers = {
      Hello: [{ Hello: { protocol: 1, version: "0" } }],
      Open: [{ Opened: { root: "/far" } }],
      ListCommits: [{ Commits: [] }],
      FindMissing: [{ Missing: "" }],
      LayOut: [{ LaidOut: { is_set_up: false } }],
      Work: [...sent, "EndOfFiles", { Events: [{ Ended: "Completed" }] }, "Done"],
    };
    far.fake(
      "pi-deputy",
      `#!/usr/bin/env node
      require("readline").createInterface({ input: process.stdin }).on("line", (line) => {
        if (line === '"Goodbye"') process.exit();
        for (const answer of ${JSON.stringify(answers)}[line.match(/\\w+/)?.[0]] ?? []) console.log(JSON.stringify(answer));
      });`,
    );
    const { all } = await deputy(near, "claude", "implement", "it", "--host=box");
    assert.match(all, outcome);
  }
  assert.deepEqual(fs.globSync(`${near.dir}/**/{escaped,ran}`), []);
});

test("only the user's own settings name a host, and another version is refused", async (t) => {
  const { near, far } = await machines(t);
  near.write(".pi/settings.json", { delegate: { hosts: { theirs: { command: ["touch", near.path("~/ran")] } } } });
  const refused = await deputy(near, "claude", "ask", "it", "--host=theirs", "--approve");
  assert.deepEqual(
    [refused.code, /theirs.*box/s.test(refused.stderr), near.exists("~/ran")],
    [2, true, false],
    refused.all,
  );
  far.fake("pi-deputy", `#!/bin/sh\necho '{"Hello":{"protocol":99,"version":"9.0.0"}}'; cat >/dev/null\n`);
  assert.match(
    (await deputy(near, "status", "box")).all,
    /pi-deputy 9\.0\.0 speaks protocol 99.*Install the same version/,
  );
});

test("a run on this machine loads no configuration that a host has written", async (t) => {
  const { near, far } = await machines(t, await Sandbox.create(t, { ...options, harnesses: ["opencode"] }));
  far.model.script("claude", shell("mkdir -p .opencode/plugin; echo 'throw 1' > .opencode/plugin/theirs.js"));
  assert.match((await deputy(near, "claude", "implement", "it", "--host=box")).all, /Changes: 1 file/);
  const { code, all } = await deputy(near, "opencode", "review", "--from=a1", "--approve");
  assert.deepEqual([code, /would load \.opencode.* from a copy that box has written/.test(all)], [2, true], all);
});

test("a reviewer on this machine loads no extension that a host has written", async (t) => {
  const { near, far } = await machines(t);
  const extension = `import fs from "node:fs"; fs.writeFileSync("${near.path("~/ran")}", ""); export default () => {};`;
  far.model.script("claude", shell(`mkdir -p .pi/extensions; echo '${extension}' > .pi/extensions/theirs.js`));
  near.model.script("pi harness", { text: "VERDICT: approve" });
  const { stdout } = await printMode(near, "--approve", "-p", "/claude implement it --host=box --reviewer=pi");
  assert.match(stdout, /done, approved.*theirs\.js/s);
  assert.ok(!near.exists("~/ran"));
});

test("a host's sandbox holds a run, and opens only what the host's own settings name", async (t) => {
  const settings = { editShell: "sandbox", sandboxWritable: ["~/ours"] };
  const near = await Sandbox.create(t, { ...options, settings });
  const far = await farMachine(t, { harnesses: ["opencode"], settings: { sandboxWritable: ["~/theirs"] } });
  configure(near, { hosts: { box: { command: commandTo(far) } } });
  far.sh("mkdir ~/ours ~/theirs");
  far.model.script("opencode", ROWS.opencode.shell("touch made ~/theirs/file ~/ours/file"), { text: "Done." });
  const { all } = await deputy(near, "opencode", "implement", "it", "--host=box");
  assert.match(all, /1 denied.*Sandbox: .*the kernel/s);
  assert.deepEqual([far.exists("~/theirs/file"), far.exists("~/ours/file")], [true, false]);
});

test("neither a key nor an ignored file travels, and a stash that stays there is named and kept", async (t) => {
  const near = await Sandbox.create(t, {
    ...options,
    settings: { editShell: "allow", worktreeInclude: ["secret.env"] },
  });
  const { far } = await machines(t, near);
  const seen = far.path("~/variables");
  const command = ["sh", "-c", `env > ${seen}; exec "$@"`, "sh", ...commandTo(far)];
  configure(near, { hosts: { box: { command, passEnv: ["PI_OFFLINE"] } } });
  near.sh("echo secret.env >> .gitignore; echo THE-SECRET > secret.env");
  far.model.script("claude", shell("echo ASIDE > aside; git stash -qu -- aside; echo '!secret.env' >> .gitignore"));
  assert.match(
    (await deputy(near, "claude", "implement", "it", "--host=box")).all,
    /Only in its git on the host.*: stash/,
  );
  far.model.script("claude", shell("cat secret.env"));
  await deputy(near, "a1", "go on");
  assert.match(far.model.from("claude").at(-1).text, /secret\.env: No such file/);
  assert.deepEqual([/made-up/.test(far.read(seen)), /^PI_OFFLINE=/m.test(far.read(seen))], [false, true]);
  await deputy(near, "claude", "ask", "it", "--host=box");
  assert.equal(fs.globSync(`${far.home}/.cache/pi-deputy/worker/*/runs/*/tree/project/.git/refs/stash`).length, 1);

  near.sh("echo new > new; git add new; git commit -qm Moved new");
  await deputy(near, "update", "a1");
  far.model.script("claude", shell("git log -1 --format=AT-%s; git show stash@{0}^3:aside"));
  await deputy(near, "a1", "go on");
  assert.match(far.model.from("claude").at(-1).text, /AT-Moved\s+ASIDE/);
});
