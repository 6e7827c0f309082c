// Typed commands: hands each to the engine, and shows or prints its answer.
import type { ExtensionCommandContext } from "@earendil-works/pi-coding-agent";
import type { Report, RunView } from "../npm/addon.cjs";
import type { Attachment } from "./attachment.ts";
import { controllerOf } from "./controller/loader.ts";
import { guarded, lazy, SHOWN_TYPE, tellUser } from "./deputy.ts";
import { starter } from "./starter.ts";

const BUSY_AFTER_MS = 400;
const pagerModule = lazy(() => import("./ui/pager.ts"));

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
      return (await controllerOf(at))?.command(text);
    case "split-agent":
      return (await controllerOf(at))?.createAgent(text, ctx);
    default:
      return delegate(at, name, text);
  }
}

async function delegate(at: Attachment, name: string, text: string): Promise<void> {
  const { deputy } = at;
  const { mode, hasUI } = at.ctx;
  const caller = starter(at);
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
  const finished = deputy.engine.command(caller, { name, text }).then((report) => {
    clearTimeout(busy);
    if (at.watchers.delete(openOverlay)) showBusy();
    deputy.attachment?.screen.checkMail();
    if (!hasUI) return print(report, mode === "json");
    return deputy.attachment && show(deputy.attachment, report, at.isOpen);
  });
  // In the terminal the command returns at once, so that minimizing the overlay gives the editor back.
  if (mode === "tui") guarded(deputy, () => finished);
  else await finished;
}

export function print(report: Report, isJsonMode: boolean): void {
  const { text, isError, details } = report;
  // pi sends `process.stdout.write` to stderr, to keep stdout for its own answer.
  const write = (line: string): void => Object.getPrototypeOf(process.stdout).write.call(process.stdout, `${line}\n`);
  if (isError || details.ok === false) process.exitCode = 1;
  if (details.json) write(JSON.stringify({ ...details, deputy: undefined, json: undefined, text, isError }));
  else if (details.refused) process.stderr.write(`${text}\n`);
  else if (!isJsonMode) write(text);
  // In JSON mode a run's result is among pi's own events.
  else if (!details.status) write(JSON.stringify({ type: SHOWN_TYPE, ...report }));
}

export async function show(at: Attachment, report: Report, isItsSession: boolean): Promise<void> {
  const { text, details } = report;
  const transcripts = details.transcripts as { label: string; file: string }[] | undefined;
  if (details.status) return isItsSession ? at.mailbox().showEarly(report) : undefined;
  if (details.refused || at.ctx.mode !== "tui") return tellUser(at.ctx, text, details.refused ? "warning" : "info");
  if (typeof details.watch === "string") return at.screen.watch(details.watch);
  if (transcripts?.length) return (await pagerModule()).pickTranscript(at, transcripts);
  if (details.page) return at.pi.appendEntry(SHOWN_TYPE, { text, details: { page: true } });
  tellUser(at.ctx, text, "info");
}
