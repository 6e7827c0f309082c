// Fitting, framing and scrolling. A line wider than the terminal crashes pi, so each one is fitted.
import { getMarkdownTheme, type Theme, type ThemeColor } from "@earendil-works/pi-coding-agent";
import {
  type Component,
  type KeyId,
  Markdown,
  matchesKey,
  type TUI,
  truncateToWidth,
  visibleWidth,
} from "@earendil-works/pi-tui";

export const fit = (text: string, width: number): string => truncateToWidth(text, Math.max(0, width), "…");
export const fill = (text: string, width: number): string => truncateToWidth(text, Math.max(0, width), "…", true);

export const markdown = (source: string, width: number): readonly string[] =>
  new Markdown(source.replaceAll("\t", "    "), 0, 0, getMarkdownTheme()).render(width);

/** A box with a title, and a rule between its parts. Lines have `width` less 4 to themselves. */
export function framed(
  title: string,
  parts: (readonly string[])[],
  width: number,
  theme: Theme,
  color: ThemeColor = "border",
): string[] {
  const edge = (text: string): string => theme.fg(color, text);
  const rule = (left: string, right: string, text = ""): string =>
    edge(`${left}─`) + theme.bold(text) + edge("─".repeat(Math.max(0, width - 3 - visibleWidth(text))) + right);
  const boxed = (line: string): string => `${edge("│")} ${fill(line, Math.max(1, width - 4))} ${edge("│")}`;
  const inside = parts.flatMap((part, index) => [...(index ? [rule("├", "┤")] : []), ...part.map(boxed)]);
  return [rule("╭", "╮", fit(` ${title} `, width - 3)), ...inside, rule("╰", "╯")].map((line) => fit(line, width));
}

export const padded = (lines: readonly string[], height: number): string[] =>
  Array.from({ length: height }, (_, row) => lines[row] ?? "");

export const AT_THE_BOTTOM = { overlay: true, overlayOptions: { anchor: "bottom-center", width: "100%" } } as const;

export function focusOf(tui?: TUI): Component | null | undefined {
  return (tui as { getFocusedComponent?(): Component | null } | undefined)?.getFocusedComponent?.();
}

/** Whether keys go to pi's editor, and not to a dialog, a list or an overlay. */
export function hasEditorFocus(tui?: TUI): boolean {
  const focused = focusOf(tui);
  return !!focused && "getText" in focused && !tui?.hasOverlay();
}

/** How many rows a key scrolls by, if it does. */
export function scrolledBy(data: string, pageRows: number): number | undefined {
  const keys: [number, ...KeyId[]][] = [
    [-1, "up", "k"],
    [1, "down", "j"],
    [-pageRows, "pageUp", "b"],
    [pageRows, "pageDown", "space"],
    [Number.MAX_SAFE_INTEGER, "shift+g", "end"],
    [Number.MIN_SAFE_INTEGER, "g", "home"],
  ];
  return keys.find(([, ...names]) => names.some((name) => matchesKey(data, name)))?.[0];
}

/** The first of `rows` items that are shown of `count`, with the one at `place` in their middle. */
export const firstShown = (place: number, rows: number, count: number): number =>
  Math.max(0, Math.min(place - (rows >> 1), count - rows));
