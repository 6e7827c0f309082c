// `/subagents` for an RPC client, which can show pi's dialogs and none of our own views.
import type { Attachment } from "../contracts.ts";
import { tellUser } from "../deputy.ts";
import { starter } from "../starter.ts";

const [TRANSCRIPT, MESSAGE, STOP] = ["Where its transcript is", "Send a message", "Stop it"];

export async function showMenu(at: Attachment): Promise<void> {
  const { engine } = at.deputy;
  const { ui } = at.ctx;
  const runs = (await engine.runs(at.sessionId)).reverse();
  const rows = runs.map(({ id, status, label, cost, title }) => [`${id} ${status}`, label, cost, title].join(" · "));
  const run = runs[rows.indexOf((await ui.select("Runs", rows)) ?? "")];
  if (!run) return;
  const actions = [TRANSCRIPT, ...(run.takesMessages ? [MESSAGE] : []), ...(run.call ? [STOP] : [])];
  const action = await ui.select(`${run.id} · ${run.label}`, actions);
  const message = action === MESSAGE ? await ui.input(`To ${run.id}`) : undefined;
  if (!at.isOpen) return;
  let said = action === TRANSCRIPT ? run.transcript : undefined;
  if (action === STOP) said = (await engine.stop(at.sessionId, run.id)).text;
  if (message?.trim()) said = (await engine.message(starter(at), run.id, message)).text;
  if (said && at.isOpen) tellUser(at.ctx, said, "info");
}
