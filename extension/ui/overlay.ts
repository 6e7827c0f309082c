// The framed overlay on the runs of one typed command.
import { decodeKittyPrintable, isKeyRelease, matchesKey } from "@earendil-works/pi-tui";
import type { CallView } from "../../npm/addon.cjs";
import type { Attachment } from "../contracts.ts";
import { guarded } from "../deputy.ts";
import { CLOCK_MS } from "../display.ts";
import { AT_THE_BOTTOM, focusOf, framed } from "./layout.ts";
import { callRows } from "./rows.ts";

const FEED_LINES = 6;
const SECOND_ESC_MS = 2000;
const START_OF_PASTE = "\x1b[200~";

const isText = (data: string): boolean =>
  /^\P{Cc}/u.test(decodeKittyPrintable(data) ?? data) || data.startsWith(START_OF_PASTE);

/** Resolves when it closes: with the runs' end, or when it is minimized. */
export async function showOverlay(at: Attachment, id: string): Promise<void> {
  const { deputy, sessionId } = at;
  const find = (): CallView | undefined => deputy.engine.board(sessionId).calls.find((call) => call.id === id);
  let call = find();
  let escapedAt = 0;
  const isArmed = (): boolean => Date.now() - escapedAt < SECOND_ESC_MS;
  if (!call) {
    at.screen.watched = undefined;
    return;
  }

  await at.ctx.ui.custom<void>((tui, theme, _keys, done) => {
    const refresh = (): void => {
      call = find();
      if (call) tui.requestRender();
      else close();
    };
    const clock = setInterval(() => guarded(deputy, refresh), CLOCK_MS).unref();
    const dispose = (): void => {
      clearInterval(clock);
      if (at.watchers.delete(refresh)) at.screen.watched = undefined;
      guarded(deputy, () => at.screen.showRuns());
    };
    const close = (): void => {
      dispose();
      done();
    };
    // The queued ones first, so that none of them takes a place that another frees.
    const cancel = (): unknown =>
      Promise.all(call?.runs.toReversed().map((run) => deputy.engine.stop(sessionId, run.id)) ?? []);
    at.watchers.add(refresh);
    at.screen.watched = { call: id, close, refresh };
    guarded(deputy, () => at.screen.showRuns());
    return {
      dispose,
      invalidate() {},
      render(width) {
        if (!call) return [];
        const what = call.runs.length > 1 ? "cancel all" : "cancel";
        const keys = isArmed()
          ? theme.fg("warning", `esc again to ${what}`)
          : theme.fg("dim", `esc esc ${what} · m minimize`);
        const rows = [theme.fg("muted", call.runs[0]?.task ?? ""), ...callRows(call, FEED_LINES, width - 4, theme)];
        return framed(call.title, [rows, [keys]], width, theme, call.banner ? "error" : "border");
      },
      handleInput(data) {
        if (isKeyRelease(data)) return;
        if (matchesKey(data, "m")) return close();
        // Whoever types on has stopped watching, and must not lose the text.
        if (isText(data)) {
          close();
          return focusOf(tui)?.handleInput?.(data);
        }
        if (!(matchesKey(data, "escape") || matchesKey(data, "ctrl+c"))) return;
        if (isArmed()) guarded(deputy, cancel);
        escapedAt = isArmed() ? 0 : Date.now();
        tui.requestRender();
      },
    };
  }, AT_THE_BOTTOM);
}
