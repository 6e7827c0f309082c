// Runs as rows and feeds, for every view that shows them.
import type { Theme, ThemeColor } from "@earendil-works/pi-coding-agent";
import { visibleWidth } from "@earendil-works/pi-tui";
import type { CallView, FeedKind, RunView, Status } from "../../npm/addon.cjs";
import { fill, fit } from "./layout.ts";

export const LOOKS: Record<Status, { icon: string; color: ThemeColor }> = {
  queued: { icon: "○", color: "dim" },
  running: { icon: "●", color: "accent" },
  done: { icon: "✓", color: "success" },
  failed: { icon: "✗", color: "error" },
  stopped: { icon: "■", color: "warning" },
  interrupted: { icon: "■", color: "warning" },
};

export const BACKGROUND_KEY = "ctrl+b";

const FEED_COLORS: Record<FeedKind, ThemeColor> = {
  toolRunning: "accent",
  toolDone: "success",
  toolFailed: "error",
  thinking: "thinkingText",
  text: "text",
  retry: "warning",
  denied: "warning",
  message: "accent",
};

/** The columns on the right, each with the width of the terminal from which it is shown. */
const FIGURES = [
  ["label", 110],
  ["tokens", 80],
  ["cost", 46],
  ["clock", 24],
] as const;
const LABEL_WIDTH = 24;
const NARROWEST_SPLIT = 12;

/** With the columns aligned across the rows. */
export function runRows(views: RunView[], width: number, theme: Theme): string[] {
  // Which harness does the work matters at any width; a subagent's model gets a column only where there is room.
  const runs = views.map((run) =>
    run.isSidekick
      ? { ...run, task: run.title }
      : { ...run, task: [run.label, run.title].filter(Boolean).join(": "), label: "" },
  );
  const widest = (cell: (run: RunView) => string): number => Math.max(0, ...runs.map((run) => visibleWidth(cell(run))));
  const figures = FIGURES.filter(([, from]) => width >= from).map(([name]) => ({
    name,
    size: Math.min(
      LABEL_WIDTH,
      widest((run) => run[name]),
    ),
  }));
  const idWidth = widest((run) => run.id);
  const free = width - (idWidth + 3) - figures.reduce((sum, { size }) => sum + size + 2, 0);
  // Where room is short, the title matters more than what the run is doing.
  const taskShare = Math.max(Math.floor(free * (free < 50 ? 0.7 : 0.5)), free - 2 - widest((run) => run.activity));
  const taskWidth =
    free < NARROWEST_SPLIT
      ? 0
      : Math.min(
          widest((run) => run.task),
          taskShare,
        );
  return runs.map((run) => {
    const { icon, color } = LOOKS[run.status];
    const task = taskWidth ? `${fill(run.task, taskWidth)}  ` : "";
    const activity = theme.fg(
      run.status === "running" ? "muted" : color,
      fill(run.activity, free - visibleWidth(task)),
    );
    const cells = figures.map(({ name, size }) => {
      const cell = fit(run[name], size);
      return " ".repeat(2 + size - visibleWidth(cell)) + cell;
    });
    return fit(
      `${theme.fg(color, icon)} ${theme.bold(run.id.padEnd(idWidth))} ${task}${activity}${theme.fg("dim", cells.join(""))}`,
      width,
    );
  });
}

export function feedRows({ feed }: RunView, count: number, width: number, theme: Theme): string[] {
  return feed.slice(-count).map(({ kind, mark, text }) => {
    const shown = kind === "text" || kind === "thinking" ? tailThatFits(text, width - 4) : text;
    return fit(
      `  ${theme.fg(FEED_COLORS[kind], mark)} ${theme.fg(kind === "thinking" ? "thinkingText" : "muted", shown)}`,
      width,
    );
  });
}

function tailThatFits(text: string, width: number): string {
  if (visibleWidth(text) <= width) return text;
  const tail = [...text].slice(-Math.max(1, width));
  while (tail.length && visibleWidth(tail.join("")) >= width) tail.shift();
  return `…${tail.join("")}`;
}

/** A call's banner and rows, and for a single run, its feed. */
export function callRows({ banner, runs }: CallView, feedLines: number, width: number, theme: Theme): string[] {
  const [only] = runs.length === 1 ? runs : [];
  return [
    ...(banner ? [fit(theme.bold(theme.fg("error", banner)), width)] : []),
    ...runRows(
      runs.map((run) => ({ ...run, title: "" })),
      width,
      theme,
    ),
    ...(only ? feedRows(only, feedLines, width, theme) : []),
  ];
}
