// Draws our tool calls and results, collapsed and expanded.
import type {
  EntryRenderer,
  MessageRenderer,
  Theme,
  ThemeColor,
  ToolDefinition,
} from "@earendil-works/pi-coding-agent";
import { type Component, wrapTextWithAnsi } from "@earendil-works/pi-tui";
import type { CallView, RunResult, Tone } from "../../npm/addon.cjs";
import type { Deputy } from "../contracts.ts";
import type { storedDetails } from "../display.ts";
import { fit, markdown } from "./layout.ts";
import { BACKGROUND_KEY, callRows, LOOKS } from "./rows.ts";

const COLLAPSED_LINES = 3;
/** In less, a fan-out's table breaks its words. The members' own lines say all that it does. */
const TABLE_WIDTH = 110;
const FEED_LINES = 6;
const FACT_COLORS: Partial<Record<Tone, ThemeColor>> = {
  finePrint: "dim",
  forPerson: "accent",
  plain: "muted",
  notable: "warning",
  bad: "error",
};

type Arguments<Name extends "renderCall" | "renderResult"> = Parameters<NonNullable<ToolDefinition[Name]>>;

interface Shown {
  text: string;
  details?: ReturnType<typeof storedDetails>;
  notice?: string;
}

interface Options {
  expanded: boolean;
  /** All of the answer is shown, also when collapsed. */
  isWhole?: boolean;
  /** The call above it shows the task. */
  isBelowCall?: boolean;
  outputPad?: number;
  keyText(keybinding: "app.tools.expand"): string;
}

interface Pen extends Options {
  theme: Theme;
  clean(text: string): string;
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

export function renderMessage(deputy: Deputy, ...[message, options, theme]: Parameters<MessageRenderer>): Component {
  const shown = { text: String(message.content), details: message.details as Shown["details"] };
  // A person who typed a command is waiting to read all of its answer.
  return renderReply(deputy, shown, { ...options, isWhole: message.customType === "delegate" }, theme);
}

export function renderEntry(
  deputy: Deputy,
  ...[{ data }, options, theme]: Parameters<EntryRenderer>
): Component | undefined {
  return data ? renderReply(deputy, data as Shown, { ...options, isWhole: true, outputPad: 1 }, theme) : undefined;
}

function renderReply(deputy: Deputy, { text, details, notice }: Shown, options: Options, theme: Theme): Component {
  const pen = { ...options, theme, clean: (text: string) => deputy.cleanText(text).replaceAll("\t", "    ") };
  return drawn((width) => {
    if (details?.page) return markdown(pen.clean(text), width);
    const intro = notice ? wrapTextWithAnsi(theme.fg("muted", notice), width) : [];
    if (details?.view) return [...intro, ...resultLines(details.view, pen, width)];
    const color = details?.refused ? "error" : "muted";
    const lines = wrapTextWithAnsi(pen.clean(details?.shown ?? text), width).map((line) => theme.fg(color, line));
    return [...intro, ...collapsed(lines, pen)];
  }, options.outputPad);
}

function resultLines(result: RunResult, pen: Pen, width: number): string[] {
  const { theme, clean, expanded } = pen;
  const inColor = (color: ThemeColor, text: string): string[] => wrapTextWithAnsi(theme.fg(color, clean(text)), width);
  const question = result.task && !pen.isBelowCall ? inColor("accent", `› ${result.task}`) : [];
  const figures = expanded ? inColor("dim", result.header.figures.join(" · ")) : [];
  const start = [...question, ...wrapTextWithAnsi(headingOf(result, pen), width), ...figures];
  const body = markdown(clean(result.body), width);
  const facts = result.facts.flatMap(({ tone, text }) => {
    if (tone === "excerpt") return expanded ? [] : [theme.fg("error", clean(`  ${text}`))];
    const color = FACT_COLORS[tone];
    return color && (expanded || tone !== "finePrint") ? inColor(color, text) : [];
  });
  if (result.members.length) {
    // Collapsed, so that the table stays on the screen.
    const members = result.members.map((member) => ["", ...resultLines(member, { ...pen, isWhole: false }, width)]);
    return [...start, ...(width < TABLE_WIDTH ? [] : body), ...facts, ...members.flat()];
  }
  if (!expanded) return [...start, ...collapsed(body, pen), ...facts];
  const check = result.checkOutput ? inColor("error", result.checkOutput) : [];
  return [...start, ...facts, ...check, "", ...body, "", ...inColor("dim", result.foot)];
}

function headingOf({ header, status, needsCaution }: RunResult, { theme, clean }: Pen): string {
  const { icon, color } = needsCaution && status === "done" ? { icon: "⚠", color: "warning" as const } : LOOKS[status];

  return `${theme.fg(color, `${icon} ${theme.bold(clean(header.title))}`)} ${theme.fg("dim", clean(`· ${header.brief.join(" · ")}`))}`;
}

function collapsed(lines: readonly string[], { expanded, isWhole, theme, keyText }: Pen): readonly string[] {
  if (expanded || isWhole) return lines;
  const filled = lines.filter((line) => line.trim());
  if (filled.length <= COLLAPSED_LINES + 1) return filled;
  const rest = `… ${filled.length - COLLAPSED_LINES} more lines (${keyText("app.tools.expand")} to expand)`;
  return [...filled.slice(0, COLLAPSED_LINES), theme.fg("dim", rest)];
}

export function renderCall(
  deputy: Deputy,
  name: string,
  ...[args, theme, { expanded }]: Arguments<"renderCall">
): Component {
  const given = (args ?? {}) as Record<string, unknown>;
  const words = (...parts: unknown[]): string =>
    deputy.cleanText(parts.filter(Boolean).join(" ")).replaceAll("\t", " ");
  const target = words(
    given.action,
    given.name,
    given.harness,
    given.mode,
    given.agent ?? given.subagent_type,
    given.scope,
    given.model,
    given.id,
    Array.isArray(given.ids) && given.ids.join(", "),
    given.reviewer && `reviewed by ${given.reviewer}`,
  );
  const title = theme.fg("toolTitle", theme.bold(name)) + (target && theme.fg("accent", ` ${target}`));
  const line = `${title} ${theme.fg("muted", words(given.title ?? (name === "split_work" ? "" : given.description), given.task ?? given.prompt, given.message))}`;
  return drawn((width) => (expanded ? wrapTextWithAnsi(line, width) : [line.replace(/\s+/g, " ")]));
}

export function renderResult(
  deputy: Deputy,
  ...[{ content, details }, { expanded }, theme, { keyText }]: Arguments<"renderResult">
): Component {
  const { call } = (details ?? {}) as { call?: CallView };
  const hint = theme.fg("dim", `  ${BACKGROUND_KEY} to background`);
  if (call) return drawn((width) => [...callRows(call, FEED_LINES, width, theme), ...(call.isAwaited ? [hint] : [])]);
  const text = content.map((part) => (part.type === "text" ? part.text : "")).join("\n");
  return renderReply(
    deputy,
    { text, details: details as Shown["details"] },
    { expanded, keyText, isBelowCall: true },
    theme,
  );
}
