// Draws our tool calls and results, collapsed and expanded.
import {
  type EntryRenderer,
  getMarkdownTheme,
  type MessageRenderer,
  type Theme,
  type ToolDefinition,
} from "@earendil-works/pi-coding-agent";
import { type Component, Markdown, wrapTextWithAnsi } from "@earendil-works/pi-tui";
import type { CallView, Report } from "../../npm/addon.cjs";
import type { Deputy } from "../deputy.ts";
import { fit } from "./layout.ts";
import { callRows, LOOKS } from "./rows.ts";

const COLLAPSED_LINES = 3;
const FEED_LINES = 6;
/** Facts that the model needs and that a glance does not. */
const FINE_PRINT = /^(Session|Cost|Denials|Patch|Fan-out): /;
const BAD_NEWS = /^(Error:|Warning:|Verify: failed)/;
const PLAIN_NEWS = /^(Changes|Deleted|Worktree|Verify): /;

type Arguments<Name extends "renderCall" | "renderResult"> = Parameters<NonNullable<ToolDefinition[Name]>>;

interface Shown {
  text: string;
  details?: Report["details"];
  notice?: string;
}

interface Options {
  expanded: boolean;
  isWhole?: boolean;
  outputPad?: number;
  keyText(keybinding: "app.tools.expand"): string;
}

/** pi draws the whole conversation on each frame, so the lines are kept until the width changes. */
function drawn(draw: (width: number) => readonly string[], pad = 0): Component {
  let cache: { width: number; lines: string[] } | undefined;
  return {
    render(width) {
      if (cache?.width !== width) {
        cache = { width, lines: draw(Math.max(1, width - 2 * pad)).map((line) => fit(" ".repeat(pad) + line, width)) };
      }
      return cache.lines;
    },
    invalidate() {
      cache = undefined;
    },
  };
}

function headingOf(header: string, { status = "done", caution }: Report["details"], theme: Theme): string {
  const { icon, color } = caution && status === "done" ? { icon: "⚠", color: "warning" as const } : LOOKS[status];
  const [title = "", ...figures] = header.split(" · ");
  return `${theme.fg(color, `${icon} ${theme.bold(title)}`)} ${theme.fg("dim", `· ${figures.join(" · ")}`)}`;
}

export function renderMessage(deputy: Deputy, ...[message, options, theme]: Parameters<MessageRenderer>): Component {
  const shown = { text: String(message.content), details: message.details as Shown["details"] };
  // A person who typed a command is waiting to read all of its answer.
  return renderReport(deputy, shown, { ...options, isWhole: message.customType === "delegate" }, theme);
}

export function renderEntry(
  deputy: Deputy,
  ...[{ data }, options, theme]: Parameters<EntryRenderer>
): Component | undefined {
  return data ? renderReport(deputy, data as Shown, { ...options, isWhole: true, outputPad: 1 }, theme) : undefined;
}

function renderReport(deputy: Deputy, { text, details, notice }: Shown, options: Options, theme: Theme): Component {
  const clean = deputy.cleanText(text).replaceAll("\t", "    ");
  const markdown = (source: string, width: number): readonly string[] =>
    new Markdown(source, 0, 0, getMarkdownTheme()).render(width);
  if (details?.page) return drawn((width) => markdown(clean, width), options.outputPad);
  if (details?.fanout) {
    // No answer has a line that starts so, since the engine quotes those.
    const [opening = "", ...sections] = clean.split(/\n\n(?=\[delegate a\d)/);
    const [header = "", ...rest] = opening.split("\n\n");
    // Collapsed, so that the table stays on the screen.
    const runs = details.runs as Report["details"][];
    const members = sections.map((text, index) =>
      renderReport(deputy, { text, details: runs[index] }, { ...options, isWhole: false, outputPad: 0 }, theme),
    );
    const draw = (width: number): string[] => [
      ...[notice ?? [], headingOf(header.slice(1, -1), details, theme)]
        .flat()
        .flatMap((line) => wrapTextWithAnsi(line, width)),
      ...markdown(rest.join("\n\n"), width),
      ...members.flatMap((member) => ["", ...member.render(width)]),
    ];
    return drawn(draw, options.outputPad);
  }
  const [, header, facts = "", body = "", foot = ""] =
    clean.match(/^\[(.*)\]((?:\n.+)*)\n\n([\s\S]*)\n\n([\s\S]*)$/) ?? [];
  const isOpen = options.expanded || options.isWhole;
  return drawn((width) => {
    const wrapped = (line: string): string[] => wrapTextWithAnsi(line, width);
    const collapsed = (lines: readonly string[]): readonly string[] => {
      const filled = lines.filter((line) => line.trim());
      if (isOpen || filled.length <= COLLAPSED_LINES + 1) return isOpen ? lines : filled;
      const rest = `… ${filled.length - COLLAPSED_LINES} more lines (${options.keyText("app.tools.expand")} to expand)`;
      return [...filled.slice(0, COLLAPSED_LINES), theme.fg("dim", rest)];
    };
    if (!details?.status || !header)
      return collapsed(wrapped(clean).map((line) => theme.fg(details?.refused ? "error" : "muted", line)));

    const heading = headingOf(header, details, theme);
    const task = typeof details?.task === "string" ? theme.fg("muted", ` · ${deputy.cleanText(details.task)}`) : "";
    const factColor = (fact: string) =>
      FINE_PRINT.test(fact) ? "dim" : BAD_NEWS.test(fact) ? "error" : PLAIN_NEWS.test(fact) ? "muted" : "warning";
    return [
      ...(notice ? wrapped(theme.fg("muted", notice)) : []),
      ...(task && !isOpen ? [heading + task] : wrapped(heading + task)),
      ...facts
        .split("\n")
        .filter((fact) => fact && (isOpen || !FINE_PRINT.test(fact)))
        .flatMap((fact) => wrapped(theme.fg(factColor(fact), fact))),
      ...(isOpen ? [""] : []),
      ...collapsed(markdown(body, width)),
      ...(isOpen ? ["", ...wrapped(theme.fg("dim", foot))] : []),
    ];
  }, options.outputPad);
}

export function renderCall(
  deputy: Deputy,
  name: string,
  ...[args, theme, { expanded }]: Arguments<"renderCall">
): Component {
  const given = (args ?? {}) as Record<string, unknown>;
  const words = (...parts: unknown[]): string =>
    deputy.cleanText(parts.filter(Boolean).join(" ")).replaceAll("\t", " ");
  const target = words(given.action, given.name, given.harness, given.mode, given.scope, given.model, given.id);
  const title = theme.fg("toolTitle", theme.bold(name)) + (target && theme.fg("accent", ` ${target}`));
  const line = `${title} ${theme.fg("muted", words(given.task, given.title, given.message))}`;
  return drawn((width) => (expanded ? wrapTextWithAnsi(line, width) : [line.replace(/\s+/g, " ")]));
}

export function renderResult(
  deputy: Deputy,
  ...[{ content, details }, { expanded }, theme, { keyText }]: Arguments<"renderResult">
): Component {
  const { call } = (details ?? {}) as { call?: CallView };
  if (call) return drawn((width) => callRows(call, FEED_LINES, width, theme));
  const text = content.map((part) => (part.type === "text" ? part.text : "")).join("\n");
  return renderReport(deputy, { text, details: details as Report["details"] }, { expanded, keyText }, theme);
}
