// The tests that this machine cannot run. Every test process adds to one list, which is printed at the end.
import fs from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

const VARIABLE = "PI_DEPUTY_LEFT_OUT";

/** Its message names what the test needs, such as `tmux`. */
export class Unavailable extends Error {}

/** Returns false if nobody collects the list, so that the test can fail instead. */
export function leaveOut(test, need) {
  if (process.env[VARIABLE]) fs.appendFileSync(process.env[VARIABLE], `${JSON.stringify({ test, need })}\n`);
  return Boolean(process.env[VARIABLE]);
}

/** When this process exits, it names what was left out. In CI, that is a failure. */
export function collectLeftOut() {
  const folder = fs.mkdtempSync(join(tmpdir(), "pi-deputy-left-out-"));
  process.env[VARIABLE] = join(folder, "list");
  fs.writeFileSync(process.env[VARIABLE], "");
  process.on("exit", () => {
    const lines = fs.readFileSync(process.env[VARIABLE], "utf8").split("\n").filter(Boolean);
    fs.rmSync(folder, { recursive: true });
    const entries = lines.map((line) => JSON.parse(line));
    for (const wanted of new Set(entries.map(({ need }) => need))) {
      const tests = entries.filter(({ need }) => need === wanted).map(({ test }) => `  ${test}`);
      console.log(`\nLeft out for lack of ${wanted}: ${tests.length}\n${tests.join("\n")}`);
    }
    console.log(`\nTests left out on this machine: ${entries.length}`);
    if (entries.length && process.env.CI) {
      console.error("In CI no test may be left out. On Debian or Ubuntu, .ci/run installs what they need.");
      process.exitCode = 1;
    }
  });
}
