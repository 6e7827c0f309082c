// The one test that runs on every platform, with the addon that is to be published: a delegation to the real Codex.
// The other tests need a Unix shell and the pinned Node, so this one makes its own surroundings.
import assert from "node:assert/strict";
import fs from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { Engine } from "../index.cjs";
import { pinned } from "../scripts/toolchain.mjs";
import { ModelServer, never } from "./support/model-server.mjs";
import { test } from "./support/test.mjs";

test("a delegation gives its answer, and another is cancelled", async (t) => {
  const home = fs.realpathSync.native(fs.mkdtempSync(join(tmpdir(), "pi-deputy-")));
  const [cwd, bin, codexHome] = ["project", "bin", ".codex"].map((name) => join(home, name));
  for (const folder of [cwd, bin, codexHome]) fs.mkdirSync(folder);
  const [model, engine] = [await ModelServer.start(), new Engine(join(home, "agent"))];
  t.after(async () => {
    await engine.quit();
    model.close();
    fs.rmSync(home, { recursive: true, maxRetries: 10 });
  });
  // Not Node's own folder, which may hold the machine's agents. Windows lets few users make a link.
  if (process.platform === "win32") fs.copyFileSync(process.execPath, join(bin, "node.exe"));
  else fs.symlinkSync(process.env.NODE_FOR_CODEX ?? process.execPath, join(bin, "node"));
  const provider = `name = "scripted"\nbase_url = "${model.url}/v1"\nenv_key = "SCRIPTED_KEY"\nwire_api = "responses"`;
  fs.writeFileSync(
    join(codexHome, "config.toml"),
    `model_provider = "scripted"\n[model_providers.scripted]\n${provider}`,
  );
  const env = {
    HOME: home,
    USERPROFILE: home,
    CODEX_HOME: codexHome,
    PATH: [bin, pinned("harnesses", ".bin")].join(delimiter),
    SystemRoot: process.env.SystemRoot,
    SCRIPTED_KEY: "made-up",
  };
  const ask = () => engine.delegate({ id: "call", cwd, env }, { harness: "codex", mode: "ask", task: "Say it" });

  model.script("codex", { text: "The answer" }, () => {
    engine.cancel("call");
    return never();
  });
  assert.match((await ask()).text, /done.*The answer/s);
  assert.equal((await ask()).details.status, "stopped");
});
