// Worktrees with given changes in them, and a way to compare whole projects.
import fs from "node:fs";
import { join } from "node:path";
import { Engine } from "../../index.cjs";
import { claudeSays } from "./harnesses.mjs";

/** Has a stand-in for Claude Code run `script` in a new worktree, and returns that worktree's name. */
export async function worktreeWith(box, script) {
  const lines = [claudeSays.init, claudeSays.text("Done"), claudeSays.result];
  box.fake("claude", `#!/bin/sh\n${script}\n${lines.map((line) => `echo '${line}'`).join("\n")}\n`);
  const { text } = await new Engine(box.agentDir).delegate(contextOf(box), { task: "Edit", worktree: true });
  return text.match(/discard (w\w{8})/)[1];
}

export const contextOf = ({ cwd, env }) => ({ id: crypto.randomUUID(), cwd, env });

/** By path: the mode and content of all that is in `folder`, but for `.git`. */
export function filesIn(folder) {
  const names = fs.readdirSync(folder, { recursive: true }).filter((name) => !/^\.git(\/|$)/.test(name));
  const describe = (name) => {
    const [path, found] = [join(folder, name), fs.lstatSync(join(folder, name))];
    const content = found.isFile() ? fs.readFileSync(path, "utf8") : found.isSymbolicLink() && fs.readlinkSync(path);
    return [name, `${found.mode.toString(8)} ${content}`];
  };
  return Object.fromEntries(names.sort().map(describe));
}
