// Typed commands: hands each to the engine, and follows the runs that it starts.
import type { ExtensionCommandContext } from "@earendil-works/pi-coding-agent";
import type { RunView } from "../npm/addon.cjs";
import type { Attachment } from "./contracts.ts";
import { guarded } from "./deputy.ts";
import { outputMode, print, show } from "./replies.ts";
import { starter } from "./starter.ts";

const BUSY_AFTER_MS = 400;

export async function runCommand(
  at: Attachment,
  name: string,
  text: string,
  ctx: ExtensionCommandContext,
): Promise<void> {
  switch (name) {
    case "subagents":
      return at.screen.browse();
    case "split":
      return (await at.controller())?.command(text, ctx);
    case "split-agent":
      return (await at.controller())?.createAgent(text, ctx);
    default:
      return delegate(at, name, text);
  }
}

async function delegate(at: Attachment, name: string, text: string): Promise<void> {
  const { deputy } = at;
  const { mode, hasUI } = at.ctx;
  if (mode === "tui") await at.screen.prepare();
  const caller = starter(at);
  const saveOnceStarted = (runs: RunView[]): void => {
    if (runs.some(({ call }) => call === caller.id) && at.watchers.delete(saveOnceStarted)) saveSession(at);
  };
  at.watchers.add(saveOnceStarted);
  // Only once a run exists, so that it covers no dialog.
  const openOverlay = (runs: RunView[]): void => {
    if (!runs.some(({ call }) => call === caller.id) || !at.watchers.delete(openOverlay)) return;
    showBusy();
    guarded(deputy, () => at.screen.watch(caller.id));
  };
  if (mode === "tui") at.watchers.add(openOverlay);
  // A command that starts no run, such as an apply in a large project, has nothing else to show for itself.
  const showBusy = (status?: string): unknown => at.isOpen && at.ctx.ui.setStatus(caller.id, status);
  const typed = deputy.cleanText(`/${name} ${text}`).split(/\s+/, 3).join(" ");
  const busy = setTimeout(() => at.watchers.has(openOverlay) && showBusy(`${typed} …`), BUSY_AFTER_MS).unref();
  const finished = deputy.engine.command(caller, { name, text }, outputMode(at)).then(({ reply, printout }) => {
    clearTimeout(busy);
    at.watchers.delete(saveOnceStarted);
    if (reply.details.deputy && at.isOpen) saveSession(at);
    if (at.watchers.delete(openOverlay)) showBusy();
    deputy.attachment?.screen.checkMail();
    if (!hasUI) return print(printout);
    // A run's result waits for its own session. Any other reply goes to the one that is open.
    const target = reply.kind.type === "result" ? at : deputy.attachment;
    return target?.isOpen && show(target, reply);
  });
  // In the terminal the command returns at once, so that minimizing the overlay gives the editor back.
  if (mode === "tui") guarded(deputy, () => finished);
  else await finished;
}

/** pi writes a session only once it has a model's turn, and has no public way to do so sooner. */
function saveSession({ ctx }: Attachment): void {
  const session = ctx.sessionManager as { flushed?: boolean; _rewriteFile?(): void };
  if (session.flushed !== false || !session._rewriteFile) return;
  try {
    session._rewriteFile();
    session.flushed = true;
  } catch {
    // The journal still has the result, and this folder's next session shows it.
  }
}
