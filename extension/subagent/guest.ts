// Another extension inside a child. It gets pi's own API, with its commands run in the child's folder, its blocked
// calls reported, and its shutdown kept away from the project.
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, dirname, join, parse, resolve } from "node:path";
import type {
  ExtensionAPI,
  ExtensionContext,
  ExtensionFactory,
  ToolCallEvent,
  ToolCallEventResult,
} from "@earendil-works/pi-coding-agent";

type Handler = (event: never, ctx: ExtensionContext) => unknown;

/** The calls by which an extension gives a session something to work with. */
const PROVIDING_CALLS = [
  "registerTool",
  "registerProvider",
  "registerVirtualModel",
  "registerMcpServer",
  "registerPendingNamespace",
] as const;

export interface Lodging {
  /** Where the child works, and the user's own folder. */
  cwd: string;
  project: string;
  onBlocked(call: ToolCallEvent, error?: unknown): void;
}

export class Guest {
  readonly path: string;
  /** What it has registered so far. */
  readonly events = new Set<string>();
  readonly providers = new Set<string>();
  provides = false;
  addsModels = false;
  private readonly lodging: Lodging;
  /** From its shutdown on: an empty folder that stands in for the project. */
  private exile?: string;

  constructor(path: string, lodging: Lodging) {
    this.path = path;
    this.lodging = lodging;
  }

  /** As a person would call it. */
  get name(): string {
    const { name } = parse(this.path);
    const inPackage = this.path.match(/.*node_modules[\\/]((?:@[^\\/]+[\\/])?[^\\/]+)/)?.[1];
    return inPackage ?? (name === "index" ? basename(dirname(this.path)) : name);
  }

  hosting(factory: ExtensionFactory): ExtensionFactory {
    return (pi) => factory(this.apiFor(pi));
  }

  private apiFor(pi: ExtensionAPI): ExtensionAPI {
    const noting = PROVIDING_CALLS.filter((name) => name in pi).map((name) => [
      name,
      (...args: [string | { id: string }]) => {
        this.provides = true;
        this.addsModels ||= name === "registerProvider" || name === "registerVirtualModel";
        if (name === "registerProvider") this.providers.add(typeof args[0] === "string" ? args[0] : args[0].id);
        return Reflect.apply(pi[name], pi, args);
      },
    ]);
    const on = (event: string, handler: Handler): unknown => {
      this.events.add(event);
      return Reflect.apply(pi.on, pi, [event, this.watched(event, handler)]);
    };
    // Another extension may depend on what it serves there.
    const listen: ExtensionAPI["events"]["on"] = (channel, handler) => {
      this.provides = true;
      return pi.events.on(channel, handler);
    };
    const exec: ExtensionAPI["exec"] = (command, args, options) => this.exec(pi, command, args, options);
    return { ...pi, ...Object.fromEntries(noting), on, exec, events: { ...pi.events, on: listen } };
  }

  private async exec(pi: ExtensionAPI, ...[command, args, options]: Parameters<ExtensionAPI["exec"]>) {
    const { cwd, project } = this.lodging;
    const folder = resolve(cwd, options?.cwd ?? ".");
    if (!this.exile) return pi.exec(command, args, { ...options, cwd: folder });
    if (args.some((arg) => arg.includes(cwd) || arg.includes(project)))
      return { stdout: "", stderr: "An ended subagent has no project.", code: 1, killed: false, truncated: false };
    return pi.exec(command, args, { ...options, cwd: this.exile });
  }

  private watched(event: string, handler: Handler): Handler {
    if (event === "session_shutdown") return (event, ctx) => this.shutDown(() => handler(event, this.exiled(ctx)));
    if (event !== "tool_call") return handler;
    return async (call, ctx) => {
      try {
        const verdict = (await handler(call, ctx)) as ToolCallEventResult | undefined;
        if (verdict?.block) this.lodging.onBlocked(call);
        return verdict;
      } catch (error) {
        // pi blocks the call.
        this.lodging.onBlocked(call, error);
        throw error;
      }
    };
  }

  private exiled(ctx: ExtensionContext): ExtensionContext {
    return Object.create(ctx, { cwd: { value: this.exile, enumerable: true } });
  }

  /** It still has to stop its timers and servers, but "on exit" must not mean the user's project. */
  private async shutDown(handle: () => unknown): Promise<void> {
    const [exile, usual] = [mkdtempSync(join(tmpdir(), "pi-deputy-")), process.cwd()];
    this.exile = exile;
    try {
      let handling: unknown;
      // This covers what it does with Node's own modules, up to its first `await`.
      process.chdir(exile);
      try {
        handling = handle();
      } finally {
        process.chdir(usual);
      }
      await handling;
    } finally {
      rmSync(exile, { recursive: true, force: true });
    }
  }
}
