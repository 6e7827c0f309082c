// A failure names its cause and keeps what was known: the partial output, the session id and the spend.
import assert from "node:assert/strict";
import { claudeSays, HARNESSES } from "./support/harnesses.mjs";
import { never } from "./support/model-server.mjs";
import { Pi } from "./support/pi.mjs";
import { Sandbox } from "./support/sandbox.mjs";
import { describe, needsLinux, test } from "./support/test.mjs";

function assertKeptAll({ text, details, isError }, cause) {
  assert.equal(isError, true);
  assert.match(text, /^\[delegate a1 failed · /);
  assert.match(text.match(/^Error: .*/m)[0], cause);
  assert.match(text, /\nSession: [0-9a-f-]{36}\n.*Partial output:\nSo far so good/s);
  assert.ok(details.totalCostUsd > 0 && details.usage.cacheReadInputTokens >= 1000, text);
}

for (const [harness, tools] of Object.entries(HARNESSES)) {
  describe(harness, () => {
    const progress = { text: "So far so good", ...tools.shell("ls") };
    const input = { harness, mode: "ask", task: "Look around" };

    test("401, with its retries in the feed", async (t) => {
      const box = await Sandbox.create(t);
      const pi = await Pi.start(box);
      const showedRetry = () =>
        pi.events.some(({ partialResult }) => /↻ retry 1\/1.*401/.test(partialResult?.content[0].text));
      box.model.script(harness, progress, { status: 401 }, () =>
        pi.until("the retry", showedRetry).then(() => ({ status: 401 })),
      );
      assertKeptAll(await pi.tool("delegate", input), /401/);
      assert.ok(showedRetry());
    });

    test("a timeout, after which the session can be continued", async (t) => {
      const box = await Sandbox.create(t, { settings: { timeoutMs: 15_000 } });
      const pi = await Pi.start(box);
      box.model.script(harness, progress, never);
      const result = await pi.tool("delegate", input);
      assertKeptAll(result, /Timed out after 15s/);
      assert.deepEqual([result.details.costIncomplete, pi.others()], [true, []]);
      const continued = await pi.tool("delegate", { task: "Go on", sessionId: result.details.sessionId });
      assert.match(continued.text, /^\[delegate a1 done .* 1\.1k tok/);
      assert.match(box.model.from(harness).at(-1).text, /So far so good/);
    });

    test("a program that only the repository supplies is missing", async (t) => {
      const box = await Sandbox.create(t, { harnesses: [] });
      box.write(`node_modules/.bin/${harness}`, "#!/bin/sh\ntouch ran", 0o755);
      box.env.PATH = `node_modules/.bin:${box.env.PATH}`;
      const { text, isError } = await (await Pi.start(box)).tool("delegate", input);
      assert.match(text, new RegExp(`no \`${harness}\` on PATH. Install it with \`npm install -g`));
      assert.deepEqual([isError, box.exists("ran")], [true, false]);
    });
  });
}

test("an answer that the token limit cut off is no success", async (t) => {
  const box = await Sandbox.create(t);
  box.model.otherwise = ({ client }) => ({ text: "So far so good", cutOff: client === "claude" });
  assertKeptAll(await (await Pi.start(box)).tool("delegate", { task: "Say a lot" }), /cut off/);
});

test("bad requests are refused with the remedy, and nothing is started", async (t) => {
  const box = await Sandbox.create(t);
  const pi = await Pi.start(box);
  for (const [input, remedy] of [
    [{ task: " " }, /task is empty/],
    [{ task: "x".repeat(1_000_001) }, /over the limit of 1 MB/],
    [{ task: "x", mode: "revue" }, /Name one of: ask, docs/],
    [{ task: "x", harness: "clod" }, /Name one of: claude, codex/],
    [{ task: "x", model: "--help" }, /not a model name/],
    [{ task: "x", maxBudgetUsd: -1 }, /above 0/],
  ]) {
    const { text, isError } = await pi.tool("delegate", input);
    assert.ok(isError && remedy.test(text), text);
  }
  box.write("~/.pi/agent/settings.json", '{"delegate": {"maxBudgetUsd": 1,}}');
  assert.match((await pi.tool("delegate", { task: "x" })).text, /settings\.json: trailing comma at line 1/);
  assert.ok(box.model.requests.every(({ client }) => client === "pi"));
});

describe("output that a real CLI will not produce on demand", () => {
  const { init, text, result } = claudeSays;
  async function delegateTo(t, script) {
    const box = await Sandbox.create(t);
    box.fake("claude", `#!/usr/bin/env bash\nsay() { printf '%s\\n' "$@"; }\n${script}`);
    const pi = await Pi.start(box);
    return { pi, ...(await pi.tool("delegate", { task: "Do it" })) };
  }

  test("garbage, invalid UTF-8, a lone surrogate, unknown events and an overlong line lose nothing else", async (t) => {
    const got = await delegateTo(
      t,
      `say 'Update available!' '${init}' '{"type":"stream_event","event":' '' '[1]' '${text("one ")}'
      printf '${text("two\\xff ")}\\r\\n\\x00\\xfe\\n'
      say '${text("three\\ud83d ")}' '{"type":"hologram","message":7}' '{"type":"stream_event","event":{"type":"new"}}'
      head -c 32000001 /dev/zero | tr '\\0' x; say '' '${text("\\u001b[2Jfour")}'; printf %s '${result}'`,
    );
    assert.match(got.text, /^\[delegate a1 done .* \$0\.250 .*\n\none two� three� four\n\nTranscript/s);
    assert.match(got.text, /Skipped 4 lines .* could not be read.*Skipped 1 line .* over the limit of 32 MB/s);
  });

  for (const [name, after] of [
    ["hangs, ignoring SIGTERM", "trap '' TERM; sleep 300"],
    ["leaves a grandchild holding stdout", "(setsid sleep 300 &)"],
  ]) {
    test(`a CLI that prints its result and then ${name} ends as a success`, async (t) => {
      // On macOS, one of Apple's programs can get away like that.
      if (after.includes("setsid")) needsLinux();
      const got = await delegateTo(t, `say '${init}' '${text("Answer")}' '${result}'; ${after}`);
      assert.match(got.text, /^\[delegate a1 done · .*\n\nAnswer\n/s);
      assert.deepEqual(got.pi.others(), []);
    });
  }

  test("a CLI that exits with 0 and no result has failed, and its last words are shown", async (t) => {
    const got = await delegateTo(t, `say '${init}' '${text("Half")}'; echo 'out of memory' >&2`);
    assert.match(
      got.text,
      /failed .* \$— .*Error: Claude Code exited with code 0 before it gave a result. out of memory.*Half/s,
    );
  });
});
