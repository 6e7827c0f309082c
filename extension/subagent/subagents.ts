// Carries out the engine's orders for subagents. One instance lives for the whole process, through every reload.
import { cleanupSessionResources } from "@earendil-works/pi-ai";
import type { AgentSession, AgentSessionEvent } from "@earendil-works/pi-coding-agent";
import type { RunKey, SubagentReport, SubagentStart } from "../../npm/addon.cjs";
import type { Deputy, Parent, Subagent, SubagentOrder } from "../contracts.ts";
import { createSession } from "./session.ts";

export class Subagents {
  private readonly deputy: Deputy;
  private readonly byKey = new Map<RunKey, SubagentSession>();

  constructor(deputy: Deputy) {
    this.deputy = deputy;
  }

  obey(order: SubagentOrder): unknown {
    if (order.type === "startSubagent") {
      const subagent = this.take(order.reuse) ?? new SubagentSession(this.deputy);
      this.byKey.set(order.key, subagent);
      return subagent.work(order, this.deputy.parents.get(order.parent));
    }
    if (order.type === "releaseSubagent") return this.take(order.key)?.release();
    const subagent = this.byKey.get(order.key);
    if (order.type === "answerSubagent") return subagent?.questions.get(order.id)?.(order.denial);
    return order.type === "steerSubagent" ? subagent?.steer(order.message) : subagent?.abort();
  }

  async releaseAll(): Promise<void> {
    await Promise.allSettled([...this.byKey.keys()].map((key) => this.take(key)?.release()));
  }

  private take(key: RunKey | null): SubagentSession | undefined {
    const subagent = this.byKey.get(key ?? "");
    this.byKey.delete(key ?? "");
    return subagent;
  }
}

class SubagentSession implements Subagent {
  readonly deputy: Deputy;
  key?: RunKey;
  /** By id: the tool calls that wait for the engine's answer. */
  readonly questions = new Map<string, (denial: string | null) => void>();
  hasRunExtensions = false;
  starting?: AgentSession;
  private session?: AgentSession;
  private earlySteers: string[] = [];
  private isAborted = false;
  isReleased = false;
  /** An extension can take for ever to start, and a stop must not wait for it. */
  private aborted = Promise.withResolvers<undefined>();

  constructor(deputy: Deputy) {
    this.deputy = deputy;
  }

  async work(start: SubagentStart, parent?: Parent): Promise<void> {
    this.key = start.key;
    this.isAborted = false;
    this.aborted = Promise.withResolvers();
    let error: string | null = null;
    try {
      const session = this.session ?? (await Promise.race([this.open(start, parent), this.aborted.promise]));
      if (!session || this.isAborted) return;
      this.report({
        type: "opened",
        file: session.sessionFile ?? null,
        contextWindow: session.model?.contextWindow ?? null,
      });
      for (const message of this.earlySteers) this.steer(message);
      await session.prompt(start.prompt, { expandPromptTemplates: false, source: "extension" });
      await session.waitForIdle();
    } catch (thrown) {
      error = thrown instanceof Error ? thrown.message : String(thrown);
    } finally {
      // The engine knows which messages were not read, and sends them again or reports them.
      this.earlySteers = [];
      this.session?.agent.clearAllQueues();
      this.report({ type: "finished", error });
      this.key = undefined;
    }
  }

  /** Straight to the agent: the session's own `steer` would expand templates, and the text must come back unchanged. */
  steer(text: string): void {
    if (!this.key) return;
    if (this.session)
      this.session.agent.steer({ role: "user", content: [{ type: "text", text }], timestamp: Date.now() });
    else this.earlySteers.push(text);
  }

  async ask(name: string, args: unknown, isSupervised: boolean): Promise<string | null> {
    if (!this.key) return "The run has ended.";
    const id = crypto.randomUUID();
    const answer = new Promise<string | null>((resolve) => this.questions.set(id, resolve));
    this.report({ type: "asks", id, name, json: JSON.stringify(args), isSupervised });
    const denial = await Promise.race([answer, this.aborted.promise.then(() => "The run was stopped.")]);
    this.questions.delete(id);
    return denial;
  }

  async abort(): Promise<void> {
    this.isAborted = true;
    this.aborted.resolve(undefined);
    await this.session?.abort();
  }

  async release(): Promise<void> {
    const session = this.session ?? this.starting;
    this.isReleased = this.isAborted = true;
    this.session = this.starting = undefined;
    if (!session) return;
    try {
      void session.abort().catch(() => {});
      // `dispose` does not tell the extensions, and their servers would be left running.
      await session.extensionRunner.emit({ type: "session_shutdown", reason: "quit" });
    } finally {
      // `dispose` makes an extension's `pi` and `ctx` throw, and from a timer that it left running, that would end pi.
      if (this.hasRunExtensions) cleanupSessionResources(session.sessionId);
      else session.dispose();
    }
  }

  report(report: SubagentReport): void {
    if (this.key) this.deputy.engine.report(this.key, report);
  }

  private async open(start: SubagentStart, parent?: Parent): Promise<AgentSession> {
    if (!parent) throw new Error("The parent session is not known.");
    const session = await createSession(this, start, parent);
    session.subscribe((event) => this.relay(session, event));
    this.session = session;
    if (this.isReleased) await this.release();
    return session;
  }

  private relay(session: AgentSession, event: AgentSessionEvent): void {
    // pi loses an abort that comes with the prompt, and an extension could start a turn in an idle session.
    if (event.type === "agent_start" && (this.isAborted || !this.key)) session.agent.abort();
    const slim = withoutBulk(event);
    if (slim) this.report({ type: "event", json: JSON.stringify(slim) });
  }
}

/** Many events repeat the whole message so far, which would make relaying quadratic. */
function withoutBulk(event: AgentSessionEvent): object | undefined {
  switch (event.type) {
    case "message_update": {
      const update = event.assistantMessageEvent;
      if (update.type !== "text_delta" && update.type !== "thinking_delta") return undefined;
      return { type: event.type, assistantMessageEvent: { type: update.type, delta: update.delta } };
    }
    case "message_start":
    case "tool_execution_update":
    case "turn_end":
    case "agent_end":
      return undefined;
    default:
      return event;
  }
}
