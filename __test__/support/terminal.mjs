// The real pi in a real terminal: a tmux server of the test's own.
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { until } from "./sandbox.mjs";
import { systemTool } from "./test.mjs";

export class Terminal {
  #socket = `tmux-${crypto.randomUUID().slice(0, 8)}`;

  static open(box, command, { columns = 100, rows = 36 } = {}) {
    const terminal = new Terminal();
    terminal.box = box;
    const config = box.write(
      "~/.tmux.conf",
      "set -s escape-time 0\nset -s extended-keys on\nset -g status off\nset -g remain-on-exit on\n",
    );
    terminal.#tmux("-f", config, "new-session", "-d", "-x", columns, "-y", rows, "env", ...command);
    return terminal;
  }

  /** With `inShell`, pi is a job of an interactive shell, which Ctrl-Z returns to. */
  static async start(box, { args = [], inShell = false, ...size } = {}) {
    const terminal = Terminal.open(box, inShell ? ["bash", "--norc"] : ["pi", ...args], size);
    if (inShell) await terminal.enter(["pi", ...args].join(" "));
    await terminal.sees("parent");
    // The footer is drawn before the editor takes input.
    await until("the editor", async () => {
      terminal.press("C-u");
      terminal.write("anyone there");
      return terminal.sees("anyone there", 1000).catch(() => false);
    });
    terminal.press("C-u");
    await terminal.loses("anyone there");
    return terminal;
  }

  #tmux(...args) {
    const { dir, cwd, env } = this.box;
    return execFileSync(systemTool("tmux"), ["-u", "-S", join(dir, this.#socket), ...args.map(String)], {
      cwd,
      env,
      encoding: "utf8",
    });
  }

  get screen() {
    return this.#tmux("capture-pane", "-p");
  }

  /** With its colours, as escape sequences. */
  get picture() {
    return this.#tmux("capture-pane", "-p", "-e");
  }

  get isAlive() {
    return this.#tmux("display-message", "-p", "#{pane_dead}").trim() === "0";
  }

  #shows(wanted) {
    return typeof wanted === "string" ? this.screen.includes(wanted) : wanted.test(this.screen);
  }

  sees(wanted, ms) {
    return until(
      () => `${wanted} on this screen:\n${this.screen}`,
      () => this.#shows(wanted),
      ms ?? 15_000,
    );
  }

  loses(unwanted) {
    return until(
      () => `${unwanted} to leave this screen:\n${this.screen}`,
      () => !this.#shows(unwanted),
      30_000,
    );
  }

  press(...keys) {
    this.#tmux("send-keys", ...keys);
  }

  write(text) {
    this.#tmux("send-keys", "-l", "--", text);
  }

  async enter(text) {
    this.write(text);
    await this.sees(text.slice(-20));
    this.press("Enter");
  }

  resize(columns, rows) {
    this.#tmux("resize-window", "-x", columns, "-y", rows);
  }
}
