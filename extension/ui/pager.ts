// `/delegate history` in the terminal: pick a past run, and read its transcript.
import { matchesKey } from "@earendil-works/pi-tui";
import type { Attachment } from "../contracts.ts";
import { AT_THE_BOTTOM, firstShown, framed, padded, scrolledBy } from "./layout.ts";
import { TranscriptView } from "./transcript.ts";

/** The frame, a rule and the key line. */
const CHROME_ROWS = 4;
const LIST_ROWS = 14;

export async function pickTranscript(at: Attachment, entries: { label: string; file: string }[]): Promise<void> {
  let place = 0;
  let transcript: TranscriptView | undefined;
  at.screen.closeBrowser?.();
  await at.ctx.ui.custom<void>((tui, theme, _keys, done) => {
    const pageRows = (): number =>
      Math.max(1, Math.min(tui.terminal.rows - CHROME_ROWS, transcript ? Infinity : LIST_ROWS));
    at.screen.closeBrowser = done;
    return {
      invalidate() {},
      render(width) {
        const [rows, keys] = [pageRows(), (text: string) => [theme.fg("dim", text)]];
        if (transcript) {
          const lines = padded(transcript.render(Math.max(1, width - 4), rows, theme), rows);
          return framed(
            entries[place]?.label ?? "",
            [lines, keys("↑↓ scroll · g top · G end · esc back")],
            width,
            theme,
          );
        }
        const first = firstShown(place, rows, entries.length);
        const lines = entries
          .slice(first, first + rows)
          .map(({ label }, index) => (first + index === place ? theme.fg("accent", `❯ ${label}`) : `  ${label}`));
        return framed(
          "History",
          [lines, keys("↑↓ select · enter transcript · esc close · then /delegate rerun <n>")],
          width,
          theme,
        );
      },
      handleInput(data) {
        const rows = scrolledBy(data, pageRows());
        const isBack = matchesKey(data, "escape") || matchesKey(data, "q");
        if (matchesKey(data, "ctrl+c") || (isBack && !transcript)) done();
        else if (isBack) transcript = undefined;
        else if (matchesKey(data, "enter"))
          transcript ??= new TranscriptView(entries[place]?.file ?? "", at.deputy.cleanText);
        else if (rows && transcript) transcript.scroll(rows);
        else if (rows) place = Math.max(0, Math.min(place + rows, entries.length - 1));
        tui.requestRender();
      },
    };
  }, AT_THE_BOTTOM);
  at.screen.closeBrowser = undefined;
}
