// Brings a command's reply to the person: on the screen, or without a UI, on stdout and stderr.
import type { OutputMode, Printout, Reply } from "../npm/addon.cjs";
import type { Attachment } from "./contracts.ts";
import { lazy, SHOWN_TYPE, tellUser } from "./deputy.ts";

const pagerModule = lazy<typeof import("./ui/pager.ts")>(() => require("./ui/pager.ts"));
const diffModule = lazy<typeof import("./ui/diff.ts")>(() => require("./ui/diff.ts"));

export const outputMode = ({ ctx }: Attachment): OutputMode => (ctx.mode === "json" ? "json" : "text");

export function print({ stdout, stderr, exitCode }: Printout): void {
  // pi sends `process.stdout.write` to stderr, to keep stdout for its own answer.
  if (stdout !== null) Object.getPrototypeOf(process.stdout).write.call(process.stdout, `${stdout}\n`);
  if (stderr !== null) process.stderr.write(`${stderr}\n`);
  if (exitCode !== null) process.exitCode = exitCode;
}

export async function show(at: Attachment, reply: Reply): Promise<void> {
  const { text, kind, isError } = reply;
  if (kind.type === "result") return at.mailbox().showEarly(reply);
  if (at.ctx.mode === "tui") {
    if (kind.type === "watch") return at.screen.watch(kind.call);
    if (kind.type === "browse") return at.screen.browse(kind.run);
    const page = kind.type === "choices" ? kind.remarks : (reply.details.shown ?? text);
    if (reply.details.page && page) at.pi.appendEntry(SHOWN_TYPE, { text: page, details: { page: true } });
    if (kind.type === "diff") return (await diffModule()).showDiff(at, kind.title, kind.file);
    if (kind.type === "choices") return (await pagerModule()).showChoices(at, kind.title, kind.choices);
    if (kind.type === "page") return;
  }
  tellUser(at.ctx, text, isError ? "warning" : "info");
}
