// The manual's examples are tried on the product, and its links are followed.
import assert from "node:assert/strict";
import fs from "node:fs";
import { dirname, join } from "node:path";
import { Engine } from "../index.cjs";
import { ROOT } from "../scripts/toolchain.mjs";
import { claudeSays, HARNESSES } from "./support/harnesses.mjs";
import { commandTo, configure, deputy, farMachine } from "./support/hosts.mjs";
import { Pi, printMode } from "./support/pi.mjs";
import { Sandbox } from "./support/sandbox.mjs";
import { Controller } from "./support/team.mjs";
import { test } from "./support/test.mjs";
import { contextOf } from "./support/worktrees.mjs";

const PAGES = fs.globSync(["*.md", "docs/*.md"], { cwd: ROOT }).map((name) => join(ROOT, name));
const read = (page) => fs.readFileSync(page, "utf8");
const blocks = (language) =>
  PAGES.flatMap((page) =>
    [...read(page).matchAll(new RegExp(`^ *\`\`\`${language}\\n(.*?)\`\`\``, "gms"))].map((match) => match[1]),
  );
/** The lines of such blocks that begin with `start`, without the remark after them. */
const lines = (language, start) =>
  blocks(language).flatMap((block) => block.match(new RegExp(`^${start}.*?(?= {2}|$)`, "gm")) ?? []);
/** Whole commands inside a sentence: not a subcommand's bare name, and without a placeholder. */
const INLINE = new Set(PAGES.flatMap((page) => read(page).match(/(?<=`)\/delegate \w+ [^`<[…]+(?=`)/g) ?? []));

test("every settings example is read without a complaint", async (t) => {
  const box = await Sandbox.create(t);
  const complaints = async (settings) => {
    box.write("~/.pi/agent/settings.json", settings);
    const { text, isError } = await new Engine(box.agentDir).command(contextOf(box), "config");
    return isError ? text : text.split(/- sessionBudgetUsd: .*/)[1].trim();
  };
  const examples = blocks("json").filter((block) => "delegate" in JSON.parse(block));
  assert.ok(examples.length >= 8, `${examples.length} examples`);
  for (const example of examples) assert.equal(await complaints(example), "", example);
  assert.match(await complaints({ delegate: { hosts: { box: { shh: "box" } } } }), /shh/);
});

test("every example of /delegate, the harnesses' commands and the program is accepted", async (t) => {
  const [box, far] = [await Sandbox.create(t), await farMachine(t)];
  configure(box, { hosts: { box: { command: commandTo(far) } } });
  box.write("~/.claude/agents/code-reviewer.md", "---\nname: code-reviewer\ntools: Read\n---\nReview.\n");
  const said = [claudeSays.init, claudeSays.text("Done"), claudeSays.result].map((line) => `echo '${line}'`);
  const script = `#!/bin/sh\ncase $PWD in */tree/*) echo $$ > made-$$;; esac\n${said.join("\n")}\n`;
  for (const machine of [box, far]) machine.fake("claude", script);
  box.sh("git update-ref refs/remotes/origin/main HEAD");
  box.fake("npm", "#!/bin/sh\n");
  // The program has the same grammar, and exits with 2 for a refusal.
  const type = (text) => deputy(box, ...text.match(/(?:[^ "]|"[^"]*")+/g).map((word) => word.replaceAll('"', "")));
  const examples = [...lines("text", "/(delegate|claude|codex) "), ...INLINE, ...lines("sh", "pi-deputy ")];
  assert.ok(examples.length >= 30, `${examples.length} examples`);
  for (const example of examples) {
    let text = example.replace(/^\/(delegate )?|^pi-deputy | > .*/g, "");
    for (const id of new Set(text.match(/\ba\d\b/g))) {
      const { stdout } = await type("claude implement something --worktree --json");
      text = text.replace(new RegExp(`\\b${id}\\b`), JSON.parse(stdout).id);
    }
    const { code, all } = await type(text);
    assert.ok(code < 2, `${example}: ${all}`);
  }
  assert.equal((await type("claude implement it --worktre")).code, 2);
});

test("every other slash command is accepted by the real pi", async (t) => {
  const box = await Sandbox.create(t);
  const pi = await Pi.start(box, ["--approve"]);
  const examples = lines("text", "/(?!delegate |claude |codex )");
  assert.ok(examples.length >= 6, `${examples.length} examples`);
  const errorsOf = async (example) => {
    const before = pi.events.length;
    assert.equal((await pi.type(example.replace("provider/model", "scripted/small"))).disposition, "handled", example);
    await pi.until("a pause", async () => !(await pi.state()).isStreaming);
    return pi.events.slice(before).filter(({ notifyType }) => ["warning", "error"].includes(notifyType));
  };
  for (const example of examples) assert.deepEqual(await errorsOf(example), [], example);
  assert.equal((await errorsOf("/split of")).length, 1);
});

test("every shell example parses, and its npm scripts and pi's flags exist", async (t) => {
  const box = await Sandbox.create(t);
  for (const block of blocks("sh")) box.sh(`sh -n ${box.write("~/example.sh", block.replaceAll(/<(\w+)>/g, "$1"))}`);
  const { scripts } = JSON.parse(read(join(ROOT, "package.json")));
  // Those of the reader's own project are only ever `npm test` and `npm ci`.
  const named = PAGES.flatMap((page) => read(page).match(/(?<=npm run )[\w:]+/g) ?? []);
  assert.ok(named.length > 15);
  assert.deepEqual(
    named.filter((name) => !scripts[name]),
    [],
  );
  const help = (await printMode(box, "--help")).stdout.split(/[\s,]+/);
  const words = lines("sh", "pi ").flatMap((line) => line.split('"')[0].match(/(?<=^pi )\w+|(?<= )-[\w-]+/g));
  assert.ok(words.length > 4);
  assert.deepEqual(
    words.filter((word) => !help.includes(word)),
    [],
  );
});

test("every project file and template in the manual is read without a complaint", async (t) => {
  const box = await Sandbox.create(t);
  const projectFiles = blocks("json").filter((block) => "verify" in JSON.parse(block));
  const templates = blocks("markdown").filter((block) => block.startsWith("---\nname:"));
  assert.ok(projectFiles.length && templates.length);
  box.fake("npm", `#!/bin/sh\necho "$@" >> ${box.dir}/npm-calls\n`);
  for (const example of projectFiles) {
    box.write(".pi/delegate/project.json", example);
    box.model.script("claude", HARNESSES.claude.write("made"));
    const { all } = await deputy(box, "--approve", "claude", "implement", "something", "--worktree");
    assert.match(all, /Verify: passed · npm test/);
  }
  assert.equal(box.read(`${box.dir}/npm-calls`), "ci\ntest\n".repeat(projectFiles.length));
  for (const example of templates) {
    const name = example.match(/name: (.*)/)[1];
    box.write(`~/.pi/agent/delegate/templates/${name}.md`, example);
    const { code, all } = await deputy(box, "claude", name, "something");
    assert.equal(code, 0, all);
    assert.doesNotMatch(all, /ignored|not honoured|unknown key/i);
  }
});

test("the controller's files in the manual are read without a complaint", async (t) => {
  const box = await Sandbox.create(t);
  const [agent] = blocks("markdown").filter((block) => block.startsWith("---\ndescription:"));
  const [mode] = blocks("json").filter((block) => "summary" in JSON.parse(block));
  box.write(".pi/my-agents/critic.md", agent.replace("provider/model", "scripted/small"));
  box.write(".pi/split-mode.json", mode.replace(': "provider"', ': "scripted"').replace(': "model"', ': "small"'));
  const controller = new Controller(await Pi.start(box, ["--approve"]));
  const [{ name, artifact, invalid }] = await controller.do("agents");
  assert.deepEqual([name, artifact, invalid], ["critic", "reviews", undefined]);
  assert.deepEqual(
    controller.pi.events.filter(({ notifyType }) => ["warning", "error"].includes(notifyType)),
    [],
  );
});

test("every link leads to a page and a heading", () => {
  const anchor = (heading) =>
    heading
      .replace(/^#+ /, "")
      .toLowerCase()
      .replace(/[^\w -]/g, "")
      .replaceAll(" ", "-");
  const isBroken = (page, [, name, heading]) => {
    const target = name ? join(dirname(page), name) : page;
    return (
      !fs.existsSync(target) ||
      (heading &&
        !read(target)
          .match(/^#+ .*/gm)
          .map(anchor)
          .includes(heading))
    );
  };
  const links = PAGES.flatMap((page) =>
    [...read(page).matchAll(/\]\((?!https:)([^)#]*)#?([^)]*)\)/g)].map((link) => [page, link]),
  );
  assert.ok(links.length > 100);
  assert.deepEqual(
    links.filter((link) => isBroken(...link)).map(([page, [link]]) => `${page} ${link}`),
    [],
  );
});
