// `npm run demo`: the real pi has the real Claude Code and Codex review a sample repository. Only the model is scripted.
import { styleText } from "node:util";
import { HARNESSES } from "../__test__/support/harnesses.mjs";
import { Pi } from "../__test__/support/pi.mjs";
import { Sandbox } from "../__test__/support/sandbox.mjs";

const CART = `export function total(items, discountPercent = 0) {
  let sum = 0;
  for (let i = 0; i < items.length; i++) sum += items[i].price * items[i].count;
  return sum * (1 - discountPercent / 100);
}
`;
const REVIEWS = {
  claude:
    "Do not merge.\n\n**[blocker] `cart.js:3`: the loop reads past the last item.** Every call throws. Use `i < items.length`.",
  codex:
    "Two faults.\n\n**[blocker] `cart.js:3`: `<=` overruns `items`.**\n**[major] `coupon.js:1`: an unknown code gives `undefined`, so no error is shown.**",
};

const heading = (text) => console.log(`\n${styleText("bold", text)}`);
const box = await Sandbox.create();
for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => box.close().then(() => process.exit(130)));
try {
  console.log("pi, Claude Code and Codex are the real programs here. The model is scripted, on this machine:");
  console.log("its words and token counts are made up, no key is used, and nothing is billed.");

  box.write("cart.js", CART);
  box.sh("git init -q; git add .; git commit -qm 'Add the cart'");
  box.write("cart.js", CART.replace("i < items", "i <= items"));
  box.write("coupon.js", "export const percentFor = (code) => ({ SPRING: 10 })[code];\n");
  heading("The sample repository's uncommitted changes");
  console.log(box.sh("git status --short").trimEnd());

  const pi = await Pi.start(box);
  for (const [harness, { shell }] of Object.entries(HARNESSES)) {
    heading(`pi's model calls delegate({ harness: "${harness}", mode: "review", scope: "diff" })`);
    box.model.script(
      harness,
      { thinking: "The loop's bound changed. I will read the whole function.", ...shell("cat cart.js") },
      {
        thinking: "I will try to fix it myself, although this run is read-only.",
        ...shell("sed -i 's/<=/</' cart.js"),
      },
      { text: REVIEWS[harness] },
    );
    const { text, isError } = await pi.tool("delegate", {
      harness,
      mode: "review",
      scope: "diff",
      task: "Review my changes.",
    });
    const activity = box.read(pi.lastToolResult.details.file).match(/^[>▶✓✗⊘] .*/gm) ?? [];
    console.log(`${styleText("dim", activity.map((line) => `  ${line}`).join("\n"))}\n\n${text}`);
    if (isError) process.exitCode = 1;
  }

  const { tokens, cost } = await pi.stats();
  await pi.quit();
  const isUnchanged = box.read("cart.js").includes("i <= items");
  heading("Afterwards");
  console.log(`cart.js is ${isUnchanged ? "unchanged: both attempts to write were blocked" : "CHANGED"}.`);
  console.log(
    `pi's footer counts ${tokens.total} tokens and $${cost.toFixed(3)}, for pi's own requests and both runs.`,
  );
  console.log(`${box.processes().length} processes are left running. The sample and its transcripts are now removed.`);
  if (!isUnchanged || box.processes().length) process.exitCode = 1;
} finally {
  await box.close();
}
