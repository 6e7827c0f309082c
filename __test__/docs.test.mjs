// The manual's examples are tried on the product, and its links are followed.
import assert from "node:assert/strict";
import fs from "node:fs";
import { dirname, join } from "node:path";
import { Engine } from "../index.cjs";
import { ROOT } from "../scripts/toolchain.mjs";
import { claudeSays } from "./support/harnesses.mjs";
import { commandTo, configure, deputy, farMachine } from "./support/hosts.mjs";
import { Sandbox } from "./support/sandbox.mjs";
import { test } from "./support/test.mjs";
import { contextOf } from "./support/worktrees.mjs";

const PAGES = fs.globSync(["*.md", "docs/*.md"], { cwd: ROOT }).map((name) => join(ROOT, name));
const read = (page) => fs.readFileSync(page, "utf8");
const blocks = (language) =>
  PAGES.flatMap((page) =>
    [...read(page).matchAll(new RegExp(`^ *\`\`\`${language}\\n(.*?)\`\`\``, "gms"))].map((match) => match[1]),
  );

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

test("every example of /delegate and the harnesses' commands is accepted", async (t) => {
  const [box, far] = [await Sandbox.create(t), await farMachine(t)];
  configure(box, { hosts: { box: { command: commandTo(far) } } });
  box.write("~/.claude/agents/code-reviewer.md", "---\nname: code-reviewer\ntools: Read\n---\nReview.\n");
  const lines = [claudeSays.init, claudeSays.text("Done"), claudeSays.result].map((line) => `echo '${line}'`);
  const script = `#!/bin/sh\ncase $PWD in */tree/*) echo $$ > made-$$;; esac\n${lines.join("\n")}\n`;
  for (const machine of [box, far]) machine.fake("claude", script);
  box.fake("npm", "#!/bin/sh\n");
  // The program has the same grammar, and exits with 2 for a refusal.
  const type = (text) => deputy(box, ...text.match(/(?:[^ "]|"[^"]*")+/g).map((word) => word.replaceAll('"', "")));
  const examples = blocks("text").flatMap((block) => block.match(/^\/(delegate|claude|codex) .*?(?= {2}|$)/gm) ?? []);
  assert.ok(examples.length >= 30, `${examples.length} examples`);
  for (const example of examples) {
    let text = example.replace(/^\/(delegate )?/, "");
    for (const id of new Set(text.match(/\ba\d\b/g))) {
      const { stdout } = await type("claude implement something --worktree --json");
      text = text.replace(new RegExp(`\\b${id}\\b`), JSON.parse(stdout).id);
    }
    const { code, all } = await type(text);
    assert.ok(code < 2, `${example}: ${all}`);
  }
  assert.equal((await type("claude implement it --worktre")).code, 2);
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
