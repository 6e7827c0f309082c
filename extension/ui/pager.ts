// `/delegate history` and `list` in the terminal: one line for each item, more on the selected one, and its transcript.
import { matchesKey, wrapTextWithAnsi } from "@earendil-works/pi-tui";
import type { Choice } from "../../npm/addon.cjs";
import type { Attachment } from "../contracts.ts";
import { AT_THE_BOTTOM, firstShown, framed, padded, scrolledBy } from "./layout.ts";
import { TranscriptView } from "./transcript.ts";

/** The frame, a rule and the key line. */
const CHROME_ROWS = 4;
const LIST_ROWS = 14;
const DETAIL_ROWS = 8;

export async function showChoices(at: Attachment, title: string, choices: Choice[]): Promise<void> {
  let place = 0;
  let transcript: TranscriptView | undefined;
  at.screen.closeBrowser?.();
  await at.ctx.ui.custom<void>((tui, theme, _keys, done) => {
    const room = (): number => tui.terminal.rows - CHROME_ROWS;
    const pageRows = (): number => Math.max(1, transcript ? room() : Math.min(room() - DETAIL_ROWS - 1, LIST_ROWS));
    at.screen.closeBrowser = done;
    return {
      invalidate() {},
      render(width) {
        const [rows, inner, selected] = [pageRows(), Math.max(1, width - 4), choices[place]];
        const keys = (text: string): string[] => [theme.fg("dim", text)];
        if (transcript) {
          const lines = padded(transcript.render(inner, rows, theme), rows);
          return framed(selected?.label ?? "", [lines, keys("↑↓ scroll · g top · G end · esc back")], width, theme);
        }
        const first = firstShown(place, rows, choices.length);
        const lines = choices
          .slice(first, first + rows)
          .map(({ label }, index) => (first + index === place ? theme.fg("accent", `❯ ${label}`) : `  ${label}`));
        const detail = wrapTextWithAnsi(selected?.detail ?? "", inner).map((line) => theme.fg("muted", line));
        const parts = [lines, padded(detail, selected?.file ? DETAIL_ROWS / 2 : DETAIL_ROWS)];
        return framed(
          title,
          [...parts, keys(`↑↓ select · ${selected?.file ? "enter transcript · " : ""}esc close`)],
          width,
          theme,
        );
      },
      handleInput(data) {
        const [rows, file] = [scrolledBy(data, pageRows()), choices[place]?.file];
        const isBack = matchesKey(data, "escape") || matchesKey(data, "q");
        if (matchesKey(data, "ctrl+c") || (isBack && !transcript)) done();
        else if (isBack) transcript = undefined;
        else if (matchesKey(data, "enter") && file) transcript ??= new TranscriptView(file, at.deputy.cleanText);
        else if (rows && transcript) transcript.scroll(rows);
        else if (rows) place = Math.max(0, Math.min(place + rows, choices.length - 1));
        tui.requestRender();
      },
    };
  }, AT_THE_BOTTOM);
  at.screen.closeBrowser = undefined;
}
