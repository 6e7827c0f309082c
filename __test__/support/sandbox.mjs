// A world for one test: its own HOME, project and scripted model, and an environment built from nothing.
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { tmpdir } from "node:os";
import { dirname, isAbsolute, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { IS_WINDOWS } from "../../scripts/machine.mjs";
import { NODE, pinned, ROOT } from "../../scripts/toolchain.mjs";
import { furnishHome, startWork } from "./lived-in.mjs";
import { ModelServer } from "./model-server.mjs";
import { processesIn, providePrograms, SH } from "./system.mjs";
import { needs, needsUserNamespaces } from "./test.mjs";

if (process.execPath !== fs.realpathSync(NODE)) throw new Error("Use `npm test`, which runs on the pinned Node.");

/** Not /tmp: Codex's sandbox may write there, so nothing in it is outside the workspace. */
const BASE = IS_WINDOWS ? tmpdir() : "/var/tmp";

const BUN = pinned("more-harnesses", `@oven/bun-linux-${process.arch.replace("arm64", "aarch64")}/bin/bun`);

/** What each harness needs on PATH, unless that is just its program among the pinned ACP agents. */
export const PROGRAMS = {
  claude: { claude: pinned("harnesses", ".bin/claude") },
  codex: { codex: pinned("harnesses", ".bin/codex") },
  opencode: { opencode: pinned("more-harnesses", `opencode-linux-${process.arch}/bin/opencode`) },
  omp: { omp: pinned("more-harnesses", ".bin/omp"), bun: BUN },
  gemini: { gemini: pinned("more-harnesses", ".bin/gemini") },
  kilo: { kilo: pinned("acp-agents", `@kilocode/cli-linux-${process.arch}/bin/kilo`) },
  cline: { cline: pinned("acp-agents", `@cline/cli-linux-${process.arch}/bin/cline`) },
  cursor: { "cursor-agent": join(ROOT, "__test__/fakes/cursor.mjs") },
  amp: { amp: join(ROOT, "__test__/fakes/amp.mjs") },
  devin: { devin: join(ROOT, "__test__/fakes/devin.mjs") },
  pi: {},
};

const programsOf = (name) => PROGRAMS[name] ?? { [name]: pinned("acp-agents", ".bin", name) };

/** Dollars per million tokens of pi's scripted models. */
export const PRICE = { input: 10, output: 100, cacheRead: 1, cacheWrite: 0 };

/** Resolves to the first truthy value of `probe`. */
export async function until(what, probe, ms = 60_000) {
  for (const end = Date.now() + ms; Date.now() < end; await sleep(20)) {
    const value = await probe();
    if (value) return value;
  }
  throw new Error(`Timed out waiting for ${typeof what === "function" ? what() : what}`);
}

/** A promise with an `open` method, for holding a scripted reply back. */
export function gate() {
  const { promise, resolve } = Promise.withResolvers();
  return Object.assign(promise, { open: resolve });
}

export class Sandbox {
  /**
   * @param t A test, at whose end everything is removed.
   * @param options.settings Goes under `delegate`; `options.pi` holds pi's other settings.
   * @param options.claudeSandbox Whether Claude Code finds what its sandbox needs.
   * @param options.dir Its folder, in place of a new one.
   * @param options.emptyHome Leaves out the other extensions and the CLIs' own rules and servers.
   * @param options.emptyProject Leaves out the repository and its work in progress, which must otherwise survive the test.
   */
  static async create(
    t,
    {
      settings,
      pi,
      env,
      harnesses = ["claude", "codex"],
      claudeSandbox = false,
      emptyHome = false,
      emptyProject = false,
      dir,
    } = {},
  ) {
    // The demo, which is no test, keeps to what works on Windows too.
    needs("a Unix shell", !(t && IS_WINDOWS));
    const programs = Object.assign({}, ...harnesses.map(programsOf));
    const furnish = providePrograms(programs, { claudeSandbox });
    const box = new Sandbox();
    if (dir) fs.rmSync(dir, { recursive: true, force: true });
    box.dir = fs.realpathSync.native(
      dir ? fs.mkdirSync(dir, { recursive: true }) : fs.mkdtempSync(join(BASE, "pi-deputy-")),
    );
    box.model = await ModelServer.start();
    if (t) box.model.beforeScript = (client) => client === "codex" && needsUserNamespaces();
    t?.after(async () => {
      try {
        box.checkUsersWork?.();
      } finally {
        await box.close();
      }
    });
    [box.home, box.cwd, box.bin] = ["home", "project", "bin"].map((name) => join(box.dir, name));
    box.agentDir = join(box.home, ".pi/agent");
    for (const folder of [box.cwd, box.bin, join(box.dir, "tmp")]) fs.mkdirSync(folder);

    for (const cache of ["jiti", "node-compile-cache"]) {
      fs.mkdirSync(join(ROOT, "target/caches", cache), { recursive: true });
      fs.symlinkSync(join(ROOT, "target/caches", cache), join(box.dir, "tmp", cache), "junction");
    }

    box.env = {
      HOME: box.home,
      TMPDIR: join(box.dir, "tmp"),
      ...furnish(box),
      TERM: "xterm-256color",
      LANG: "C.UTF-8",
      GIT_CONFIG_NOSYSTEM: "1",
      PI_OFFLINE: "1",
      PI_SKIP_VERSION_CHECK: "1",
      ANTHROPIC_BASE_URL: box.model.url,
      ANTHROPIC_API_KEY: "made-up",
      CLAUDE_CODE_MAX_RETRIES: "1",
      CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1",
      DISABLE_AUTOUPDATER: "1",
      SCRIPTED_KEY: "made-up",
      SCRIPTED_URL: box.model.url,
      OPENCODE_DISABLE_AUTOUPDATE: "1",
      OPENCODE_DISABLE_MODELS_FETCH: "1",
      GOOGLE_GEMINI_BASE_URL: box.model.url,
      GEMINI_API_KEY: harnesses.includes("gemini") ? "made-up" : undefined,
      ...env,
    };
    const models = ["parent", "small", "small-fast"].map((id) => ({
      id,
      reasoning: true,
      contextWindow: 1_000_000,
      cost: PRICE,
    }));
    const scripted = { baseUrl: `${box.model.url}/v1`, api: "openai-completions", apiKey: "made-up" };
    box.write("~/.pi/agent/models.json", {
      providers: { scripted: { ...scripted, models: [...models, { id: "unpriced" }] } },
    });
    box.write("~/.pi/agent/settings.json", {
      defaultProvider: "scripted",
      defaultModel: "parent",
      retry: { enabled: false },
      packages: [ROOT],
      delegate: settings,
      ...pi,
    });
    box.write("~/.gitconfig", "[user]\nname = test\nemail = test@example.invalid\n[init]\ndefaultBranch = main\n");
    box.own = emptyHome ? {} : furnishHome(box);
    if (!emptyProject) box.checkUsersWork = startWork(box);
    box.configureCodex();
    box.configureOpenCode();
    box.configureOmp();
    box.configureGemini();
    return box;
  }

  configureOpenCode(more = {}) {
    const cost = { input: PRICE.input, output: PRICE.output, cache_read: PRICE.cacheRead };
    const model = { reasoning: true, limit: { context: 1_000_000, output: 32_000 }, cost };
    const variants = { low: { reasoningEffort: "low" }, high: { reasoningEffort: "high" } };
    const scripted = {
      npm: "@ai-sdk/openai-compatible",
      options: { baseURL: `${this.model.url}/as/opencode/v1`, apiKey: "made-up" },
      models: { usual: { ...model, variants }, other: model },
    };
    this.write("~/.config/opencode/opencode.json", {
      model: "scripted/usual",
      provider: { scripted },
      ...this.own.opencode,
      ...more,
    });
  }

  configureOmp(more = {}) {
    const model = { reasoning: true, input: ["text"], contextWindow: 1_000_000, maxTokens: 32_000, cost: PRICE };
    const scripted = {
      baseUrl: `${this.model.url}/as/omp/v1`,
      api: "openai-completions",
      apiKey: "made-up",
      models: ["usual", "other"].map((id) => ({ id, name: id, ...model })),
    };
    this.write("~/.omp/agent/models.yml", { providers: { scripted } });
    this.write("~/.omp/agent/config.yml", { modelRoles: { default: "scripted/usual" }, ...more });
  }

  configureGemini(more = {}) {
    this.write("~/.gemini/settings.json", {
      security: { auth: { selectedType: "gemini-api-key" } },
      privacy: { usageStatisticsEnabled: false },
      model: { name: "gemini-2.5-pro" },
      ...this.own.gemini,
      ...more,
    });
  }

  configureCodex(top = "", tables = "") {
    const provider = `name = "scripted"\nbase_url = "${this.model.url}/v1"\nenv_key = "SCRIPTED_KEY"\nwire_api = "responses"`;
    const retries = "request_max_retries = 0\nstream_max_retries = 1";
    this.write(
      "~/.codex/config.toml",
      `${top}\nmodel_provider = "scripted"\n[model_providers.scripted]\n${provider}\n${retries}\n${this.own.codex ?? ""}${tables}`,
    );
  }

  /** `~/` is the sandbox's HOME, and a relative path is in its project. */
  path(path) {
    if (isAbsolute(path)) return path;
    return path.startsWith("~/") ? join(this.home, path.slice(2)) : join(this.cwd, path);
  }

  write(path, content, mode) {
    fs.mkdirSync(dirname(this.path(path)), { recursive: true });
    fs.writeFileSync(this.path(path), typeof content === "string" ? content : JSON.stringify(content), { mode });
    return this.path(path);
  }

  read(path) {
    return fs.readFileSync(this.path(path), "utf8");
  }

  exists(path) {
    return fs.existsSync(this.path(path));
  }

  sh(script) {
    return execFileSync(SH, ["-ec", script], { cwd: this.cwd, env: this.env, encoding: "utf8", stdio: "pipe" });
  }

  /** Puts a script in the place of a real CLI, for a fault that the real one will not produce on demand. */
  fake(name, script) {
    fs.rmSync(join(this.bin, name), { force: true });
    this.write(join(this.bin, name), script, 0o755);
  }

  /** Every process whose working directory is in the sandbox, which also finds orphans. */
  processes() {
    return processesIn(this.dir);
  }

  async close() {
    this.model.close();
    await until("the sandbox to empty", () => {
      const left = this.processes();
      for (const { pid } of left) {
        try {
          process.kill(pid, "SIGKILL");
        } catch {
          // It has exited.
        }
      }
      return left.length === 0;
    });
    fs.rmSync(this.dir, { recursive: true, force: true, maxRetries: 5 });
  }
}
