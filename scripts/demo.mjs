// `npm run demo`: a fan-out, a contest, a subagent and a controller task in the real pi, Claude Code and Codex. Only the model is scripted.
import { join } from "node:path";
import { styleText } from "node:util";
import { codexPatch } from "../__test__/support/harnesses.mjs";
import { call, Pi } from "../__test__/support/pi.mjs";
import { Sandbox } from "../__test__/support/sandbox.mjs";
import { scriptChildren } from "../__test__/support/subagents.mjs";
import { Controller, writeAgent } from "../__test__/support/team.mjs";
import { lacksUserNamespaces } from "./machine.mjs";

const CART = `export function total(items, discountPercent = 0) {
  let sum = 0;
  for (let i = 0; i < items.length; i++) sum += items[i].price * items[i].count;
  return sum * (1 - discountPercent / 100);
}
`;
const CHECK = `import { total } from "./cart.js";
process.on("uncaughtException", ({ message }) => (console.log(message), process.exit(1)));
process.exit(total([{ price: 2, count: 3 }]) === 6 ? 0 : 1);
`;
const REVIEWS = {
  claude:
    "Do not merge.\n\n**[blocker] `cart.js:3`: the loop reads past the last item.** Every call throws. Use `i < items.length`.",
  codex:
    "Two faults.\n\n**[blocker] `cart.js:3`: `<=` overruns `items`.**\n**[major] `coupon.js:1`: an unknown code gives `undefined`, so no error is shown.**",
};

const FAULTY_LOOP = "  for (let i = 0; i <= items.length; i++) sum += items[i].price * items[i].count;";
const RIGHT_LOOP = FAULTY_LOOP.replace("<=", "<");

/** The steps by which each replaces the loop. They use no shell, whose commands differ between platforms. */
const rewrites = {
  claude(line) {
    const file = ({ text }) => join(text.match(/working directory: (.*)/i)[1].trim(), "cart.js");
    return [
      (request) => call("Read", { file_path: file(request) }),
      (request) => call("Edit", { file_path: file(request), old_string: FAULTY_LOOP, new_string: line }),
    ];
  },
  pi: (line) => [call("edit", { path: "cart.js", edits: [{ oldText: FAULTY_LOOP, newText: line }] })],
  codex: (line) => [codexPatch(`*** Update File: cart.js\n@@\n-${FAULTY_LOOP}\n+${line}`)],
};

const heading = (text) => console.log(`\n${styleText("bold", text)}`);
function expect(claim, holds) {
  console.log(holds ? `${styleText("green", "✓")} ${claim}.` : `${styleText("red", "✗ NOT TRUE:")} ${claim}.`);
  if (!holds) process.exitCode = 1;
}

const box = await Sandbox.create(undefined, { emptyHome: true, emptyProject: true });
for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => box.close().then(() => process.exit(130)));
try {
  console.log("pi, Claude Code and Codex are the real programs here. The model is scripted, on this machine:");
  console.log("its words and token counts are made up, no key is used, and nothing is billed.");

  // Without this, Codex has no sandbox on Windows, and so stays read-only.
  if (process.platform === "win32") box.configureCodex("", '[windows]\nsandbox = "unelevated"\n');
  box.write("cart.js", CART);
  box.write("check.mjs", CHECK);
  writeAgent(box, "coder");
  box.sh("git init -q; git add .; git commit -qm 'Add the cart'");
  box.write("cart.js", CART.replace("i < items", "i <= items"));
  box.write("coupon.js", "export const percentFor = (code) => ({ SPRING: 10 })[code];\n");
  heading("The sample repository's uncommitted changes");
  console.log(box.sh("git status --short").trimEnd());

  const pi = await Pi.start(box, ["--approve"]);
  const show = ({ text, details }) => {
    console.log(text);
    if (!details.ok) process.exitCode = 1;
  };

  heading('1. A fan-out: delegate({ harness: "claude,codex", mode: "review", scope: "diff" })');
  // Each tries to fix the fault itself, although its run is read-only.
  for (const [harness, text] of Object.entries(REVIEWS))
    box.model.script(harness, ...rewrites[harness](RIGHT_LOOP), { text });
  show(
    await pi.tool("delegate", { harness: "claude,codex", mode: "review", scope: "diff", task: "Review my changes." }),
  );
  expect("Both attempts to write to cart.js were blocked", box.read("cart.js").includes("i <= items"));

  const [rival, rivalsClient] = lacksUserNamespaces() ? ["pi", "pi harness"] : ["codex", "codex"];
  const contest = `/delegate claude,${rival} implement the fix --verify="node check.mjs"`;
  heading(`2. A contest, each in a private copy: ${contest}`);
  const type = async (command) => {
    await pi.type(command);
    console.log(`${pi.notices.at(-1)}\n`);
  };
  const faulty = box.read("cart.js");
  box.model.script("claude", ...rewrites.claude(FAULTY_LOOP.replace("= 0", "= 1")), { text: "It now starts at 1." });
  box.model.script(rivalsClient, ...rewrites[rival](RIGHT_LOOP), { text: "It now stops at the last item." });
  await pi.type(contest);
  const report = (await pi.messages()).at(-1);
  console.log(report.text);
  const winner = report.details.runs.find((run) => run.verify?.ok).id;

  const comment = "// Prices are in cents.\n";
  heading(`You add a comment to cart.js meanwhile, and keep the one that passed: /delegate apply ${winner}`);
  box.write("cart.js", comment + faulty);
  await type(`/delegate apply ${winner}`);
  expect("cart.js has both the fix and your comment", box.read("cart.js") === comment + CART);
  heading("And you take it back: /delegate undo");
  await type("/delegate undo");
  expect("cart.js is as it was before the apply", box.read("cart.js") === comment + faulty);

  const question = "Who calls total()?";
  heading(`3. A background subagent: subagent({ task: "${question}" })`);
  scriptChildren(box, {
    [question]: [call("read", { path: "coupon.js" }), { text: "Nothing calls it yet." }],
  });
  console.log((await pi.tool("subagent", { task: question })).text);
  show(
    await pi.until("its result", async () =>
      (await pi.messages()).find(({ customType }) => customType === "subagent-result"),
    ),
  );

  heading("4. A controller's task: /split on, then create_task, dispatch and complete");
  const earlier = box.model.clientOf;
  box.model.clientOf = (request) => (request.text.includes("ROLE-coder") ? "coder" : earlier(request));
  box.model.script("coder", ...rewrites.pi(RIGHT_LOOP), {
    text: "The loop now stops at the last item.",
  });
  const controller = new Controller(pi);
  await controller.idle();
  await pi.type("/split on");
  const id = await controller.create("Fix the loop");
  console.log((await controller.run(id, "coder")).text);
  console.log(JSON.stringify(await controller.do("complete", { id })));
  expect("cart.js is fixed", box.read("cart.js") === comment + CART);

  const { tokens, cost } = await pi.stats();
  await pi.quit();
  heading("Afterwards");
  console.log(
    `pi's footer counts ${tokens.total} tokens and $${cost.toFixed(3)}, for pi's own requests and all six runs.`,
  );
  console.log(`${box.processes().length} processes are left running. The sample and its transcripts are now removed.`);
  if (box.processes().length) process.exitCode = 1;
} finally {
  await box.close();
}
