// Each real CLI is started by hand and through us, in a lived-in home. The two first requests must have the same
// model, effort, instructions and tools, apart from what the manual lists.
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import fs from "node:fs";
import { join } from "node:path";
import { ROOT } from "../scripts/toolchain.mjs";
import { connect } from "./support/conformance.mjs";
import { AS_ROOT } from "./support/harnesses.mjs";
import { COMMIT_NEW_FILES } from "./support/lived-in.mjs";
import { Pi } from "./support/pi.mjs";
import { Sandbox } from "./support/sandbox.mjs";
import { test } from "./support/test.mjs";

/** Writes files whose text is a marker made of their path. */
function instruct(box, ...paths) {
  for (const path of paths) box.write(path, `INSTRUCTION(${path})\n`);
}

/** For each CLI: its arguments by hand, the tools that a tier adds, and a set-up that differs from its defaults. */
const CLIS = {
  claude: {
    args: ["-p", "Look"],
    adds: { readonly: ["Glob", "Grep"] },
    setUp(box) {
      const settings = JSON.parse(box.read("~/.claude/settings.json"));
      const modelOverrides = { "claude-sonnet-4-6": "gateway-sonnet" };
      const own = { model: "claude-sonnet-4-6", modelOverrides, effortLevel: "low", language: "INSTRUCTION(language)" };
      box.write("~/.claude/settings.json", { ...settings, ...own });
      instruct(box, "~/notes.md", "~/.claude/rules/own.md", "../CLAUDE.md", "CLAUDE.md", ".claude/rules/deep/api.md");
      box.write("~/.claude/CLAUDE.md", "INSTRUCTION(user) @~/notes.md\n");
    },
  },
  codex: {
    args: ["exec", "--profile", "work", "Look"],
    settings: { args: ["--profile", "work"] },
    setUp(box) {
      box.configureCodex('developer_instructions = "INSTRUCTION(config)"');
      box.write("~/.codex/work.config.toml", 'model = "gpt-5.5"\nmodel_reasoning_effort = "high"\n');
      instruct(box, "~/.codex/AGENTS.md", "AGENTS.md");
    },
  },
  opencode: {
    args: ["run", "--title", "Look", "Look"],
    setUp(box) {
      box.configureOpenCode({ agent: { build: { model: "scripted/other", prompt: "INSTRUCTION(agent)" } } });
      instruct(box, "~/.config/opencode/AGENTS.md", "AGENTS.md");
    },
  },
  omp: {
    args: ["--no-title", "-p", "Look"],
    adds: { edit: ["mcp__notes_look_up"] },
    setUp(box) {
      box.configureOmp({ modelRoles: { default: "scripted/other" }, defaultThinkingLevel: "low" });
      instruct(box, "~/.omp/agent/AGENTS.md", "AGENTS.md");
    },
  },
  gemini: {
    args: ["--skip-trust", "--approval-mode", "yolo", "-p", "Look"],
    setUp: (box) => instruct(box, "~/.gemini/GEMINI.md", "GEMINI.md"),
  },
  copilot: {
    args: ["--allow-all", "-p", "Look"],
    setUp: (box) => instruct(box, "~/.copilot/copilot-instructions.md", "AGENTS.md"),
  },
  qwen: {
    args: ["--approval-mode", "yolo", "-p", "Look"],
    setUp: (box) => instruct(box, "~/.qwen/QWEN.md", "QWEN.md"),
  },
  kimi: {
    args: ["-p", "Look"],
    setUp: (box) => instruct(box, "~/.kimi-code/AGENTS.md", "AGENTS.md"),
  },
};

const TIERS = { readonly: { mode: "ask" }, edit: {}, danger: { allowDangerous: true } };

function essence({ model, body, text }) {
  const declared = (body.tools ?? []).flatMap((tool) => tool.functionDeclarations ?? tool);
  return {
    model,
    effort: body.output_config?.effort ?? body.reasoning?.effort ?? body.reasoning_effort,
    instructions: [...new Set(text.match(/INSTRUCTION\(.*?\)/g))].sort(),
    tools: declared.map((tool) => tool.name ?? tool.function?.name ?? tool.type),
  };
}

/** The manual's row for a harness and tier: whether it names the tools that a run keeps or those that it lacks. */
function listed(harness, tier) {
  const manual = fs.readFileSync(join(ROOT, "docs/harnesses.md"), "utf8").split("## What a run keeps")[1];
  const cells = manual
    .split("\n")
    .find((line) => line.startsWith(`| \`${harness}\``))
    .split("|");
  const cell = cells[2 + Object.keys(TIERS).indexOf(tier)].trim();
  const names = [...cell.matchAll(/`(.*?)`/g)].map(([, name]) => name);
  return (tool) =>
    names.includes(tool) === cell.startsWith("Only") && !(cell.includes("MCP") && /notes|mcp/.test(tool));
}

for (const [harness, { args, settings, adds, setUp }] of Object.entries(CLIS)) {
  test(`${harness} gets the same set-up as by hand`, async (t) => {
    const box = await Sandbox.create(t, {
      harnesses: [harness],
      env: AS_ROOT,
      settings: { harnesses: { [harness]: settings } },
    });
    connect(box, harness);
    setUp(box);
    box.sh(COMMIT_NEW_FILES);
    const firstRequestOf = async (run) => {
      const before = box.model.from(harness).length;
      const said = await run();
      assert.ok(box.model.from(harness)[before], JSON.stringify(said));
      return essence(box.model.from(harness)[before]);
    };
    const options = { cwd: box.cwd, env: { ...box.env, PWD: box.cwd } };
    const byHand = await firstRequestOf(
      () =>
        new Promise((resolve) =>
          execFile(join(box.bin, harness), args, options, (...said) => resolve(said)).stdin.end(),
        ),
    );
    assert.ok(byHand.instructions.length >= 2 && byHand.tools.length > 0);
    const pi = await Pi.start(box, ["--approve"]);
    pi.answer = () => true;
    for (const [tier, input] of Object.entries(TIERS)) {
      const ours = await firstRequestOf(() => pi.tool("delegate", { harness, task: "Look", ...input }));
      const added = ours.tools.filter((tool) => !byHand.tools.includes(tool) && !adds?.[tier]?.includes(tool));
      assert.deepEqual(added, [], `${tier} has tools that it lacks by hand`);
      const tools = ours.tools.filter((tool) => byHand.tools.includes(tool)).sort();
      assert.deepEqual(
        { ...ours, tools },
        { ...byHand, tools: byHand.tools.filter(listed(harness, tier)).sort() },
        tier,
      );
    }
  });
}
