// `npm run demo`: a fan-out, a contest, a subagent and a controller task in the real pi, Claude Code and Codex. Only the model is scripted.
import { styleText } from "node:util";
import { HARNESSES } from "../__test__/support/harnesses.mjs";
import { call, Pi } from "../__test__/support/pi.mjs";
import { Sandbox } from "../__test__/support/sandbox.mjs";
import { scriptChildren } from "../__test__/support/subagents.mjs";
import { Controller, writeAgent } from "../__test__/support/team.mjs";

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

const heading = (text) => console.log(`\n${styleText("bold", text)}`);
function expect(claim, holds) {
  console.log(holds ? `${styleText("green", "✓")} ${claim}.` : `${styleText("red", "✗ NOT TRUE:")} ${claim}.`);
  if (!holds) process.exitCode = 1;
}

const box = await Sandbox.create(undefined, { emptyProject: true });
for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => box.close().then(() => process.exit(130)));
try {
  console.log("pi, Claude Code and Codex are the real programs here. The model is scripted, on this machine:");
  console.log("its words and token counts are made up, no key is used, and nothing is billed.");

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
  for (const [harness, { shell }] of Object.entries(HARNESSES)) {
    // Each tries to fix the fault itself, although its run is read-only.
    box.model.script(harness, shell("cat cart.js"), shell("sed -i 's/<=/</' cart.js"), { text: REVIEWS[harness] });
  }
  show(
    await pi.tool("delegate", { harness: "claude,codex", mode: "review", scope: "diff", task: "Review my changes." }),
  );
  expect("Both attempts to write to cart.js were blocked", box.read("cart.js").includes("i <= items"));

  const contest = '/delegate claude,codex implement the fix --verify="node check.mjs"';
  heading(`2. A contest, each in a private copy: ${contest}`);
  const type = async (command) => {
    await pi.type(command);
    console.log(`${pi.notices.at(-1)}\n`);
  };
  const faulty = box.read("cart.js");
  box.model.script("claude", HARNESSES.claude.shell("sed -i 's/i = 0/i = 1/' cart.js"), {
    text: "It now starts at 1.",
  });
  box.model.script("codex", HARNESSES.codex.shell("sed -i 's/<=/</' cart.js"), {
    text: "It now stops at the last item.",
  });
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
    [question]: [call("bash", { command: "grep -rn 'total(' *.js" }), { text: "Nothing calls it yet." }],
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
  box.model.script("coder", call("bash", { command: "sed -i 's/<=/</' cart.js" }), {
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
