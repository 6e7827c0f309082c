// What the parts of the shim know of each other. They are loaded on first use and call each other back, so they
// import these types and not each other.
import type {
  AgentSession,
  ExtensionAPI,
  ExtensionCommandContext,
  ExtensionContext,
  ModelRegistry,
} from "@earendil-works/pi-coding-agent";
import type { Caller, Catalog, PiEngine, Reply, RunKey, RunView, Signal, SubagentReport } from "../npm/addon.cjs";
import type { Supplies } from "./subagent/supplies.ts";

/** What lives as long as the process. */
export interface Deputy {
  readonly engine: PiEngine;
  readonly catalog: Catalog;
  readonly cleanText: (text: string) => string;
  /** By folder: whether it had files that pi protects when it was first opened. One that appears later was never approved. */
  readonly protectedAtStart: Map<string, boolean>;
  /** By session id. */
  readonly parents: Map<string, Parent>;
  /** Absent between two sessions. */
  attachment?: Attachment;
  models?: ModelRegistry;
  subagents?: Promise<{ obey(order: SubagentOrder): unknown; releaseAll(): Promise<void> }>;
  /** The provider of the model that pi started on. */
  firstProvider?: string;
}

export type SubagentOrder = Extract<Signal, { type: `${string}Subagent` }>;

/** One pi session's tie to the engine. Once it is not open, its `pi` and `ctx` throw. */
export interface Attachment {
  readonly pi: ExtensionAPI;
  readonly ctx: ExtensionContext;
  readonly deputy: Deputy;
  readonly sessionId: string;
  readonly isOpen: boolean;
  /** pi has not drawn the session yet, and must not be made to start a turn. */
  readonly isStarting: boolean;
  /** Each is told of the runs that changed. */
  readonly watchers: Set<(runs: RunView[]) => void>;
  readonly keptForChildren: Parent["kept"];
  readonly screen: Screen;
  /** While controller mode narrows the session's tools: those that it had before. */
  toolsSetAside?: string[];
  /** During a `/split-agent` turn. */
  isCreatingAgent?: boolean;
  /** By provider: the extension that registers it. Looked up when an agent first needs one. */
  providerFiles?: Map<string, string>;
  /** The tools that become active with the session's first worktree, until they have. */
  dormantTools: string[];
  /** Awaited when a turn is about to end, before the mailbox decides whether it goes on. */
  beforeSettling?: () => Promise<void>;
  caller(): Caller;
  /** Keeps prompts that were for one turn out of all later requests. */
  hideSpentPrompts(): void;
  /** Has to be called before the session starts a run. */
  mailbox(): Mailbox;
  /** Absent if controller mode is turned off, or another extension has its names. */
  controller(): Promise<Controller> | undefined;
}

export interface Mailbox {
  /** Posts what is due now. */
  check(): void;
  /** Shows a typed command's result now, although a busy parent gets it only between two requests. */
  showEarly(reply: Reply): void;
}

export interface Controller {
  restore(saved?: { enabled?: boolean; previousTools?: string[] }): Promise<void>;
  command(text: string, ctx: ExtensionCommandContext): Promise<void>;
  createAgent(text: string, ctx: ExtensionCommandContext): Promise<void>;
}

export interface Screen {
  /** Closes the run list, which would cover a dialog. */
  closeBrowser?: () => void;
  /** The call that the overlay shows, or will show again after a dialog. */
  watched?: { call: string; close?: () => void; refresh?: () => void };
  readonly dialogOpened: PromiseWithResolvers<void>;
  /** In the terminal, once there has been one. */
  readonly questions?: { readonly count: number; isOpen(): boolean };
  /** In the terminal, before a run starts: does what the first frame needs, while a core is still free for it. */
  prepare(): Promise<unknown>;
  hear(signal: Signal): unknown;
  checkMail(): void;
  showRuns(): Promise<void>;
  browse(run?: string | null): Promise<void>;
  /** Opens the overlay on a call's runs. */
  watch(call: string): Promise<void>;
  isWatching(run: string | null): boolean;
  /** Closes our own views, so that a question can be seen. */
  cover(): void;
  uncover(): void;
  /** For a user who types on, and so no longer watches. */
  forgetCovered(): void;
}

/** What a subagent needs of its parent, whose `ctx` may have gone stale by the time that it starts. */
export interface Parent {
  models: ModelRegistry;
  conversation: ExtensionContext["sessionManager"];
  scopedModels: ExtensionContext["scopedModels"];
  /** Without a UI pi exits soon, so nothing is prepared for a later subagent. */
  hasUi: boolean;
  /** Lasts until the session is reloaded. */
  kept: { supplies?: Supplies };
}

/** One pi session in this process, through all the attempts of its run. */
export interface Subagent {
  readonly deputy: Deputy;
  /** The attempt that is under way. */
  readonly key?: RunKey;
  /** Another extension has started in its session, even if it was then left out. */
  hasRunExtensions: boolean;
  /** Its session, from before its extensions start. One of them may never finish that. */
  starting?: AgentSession;
  readonly isReleased: boolean;
  report(report: SubagentReport): void;
  /** Resolves to the reason, if the tool call may not go ahead. */
  ask(name: string, args: unknown, isSupervised: boolean): Promise<string | null>;
}
