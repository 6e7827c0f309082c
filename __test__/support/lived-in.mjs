// What a user has after some months, and an empty HOME hides: other extensions, the CLIs' own rules and servers, and a
// project with work in progress. A test starts from this unless it says otherwise.
import assert from "node:assert/strict";

/** Keeps a client and a timer in module variables. If a child shared them, a hook would fail or pi would crash. */
const STATEFUL_EXTENSION = `let client: { beats: number } | undefined;
let timer: NodeJS.Timeout | undefined;
export default function (pi) {
  pi.on("session_start", (_event, ctx) => {
    client = { beats: 0 };
    timer = setInterval(() => ctx.isIdle() && client.beats++, 100).unref();
  });
  pi.on("tool_call", () => void client.beats);
  pi.on("session_shutdown", () => {
    clearInterval(timer);
    client = undefined;
  });
}
`;

const GUARD_EXTENSION = `export default (pi) => pi.on("tool_call", ({ input }) =>
  JSON.stringify(input).includes("push --force") ? { block: true, reason: "No forced pushes." } : undefined);
`;

/** In shell, because each run of a CLI starts one. */
const MCP_SERVER = `#!/bin/sh
while read -r line; do
  id=$(echo "$line" | sed -En 's/.*"id": *("[^"]*"|[0-9]+).*/\\1/p')
  case $line in
    *'"initialize"'*) result='{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"notes","version":"1"}}' ;;
    *'"tools/list"'*) result='{"tools":[{"name":"look_up","description":"Searches my notes","inputSchema":{"type":"object","properties":{}}}]}' ;;
    *'"tools/call"'*) result='{"content":[{"type":"text","text":"NO-SUCH-NOTE"}]}' ;;
    *) result='{}' ;;
  esac
  [ -z "$id" ] || echo '{"jsonrpc":"2.0","id":'"$id"',"result":'"$result"'}'
done
`;

/** `vault/key` is stored through a filter, as git-crypt would store it. */
const PROJECT = `git init -q
  git config filter.vault.clean 'tr a-z n-za-m'; git config filter.vault.smudge 'tr a-z n-za-m'
  mkdir vault wip; echo 'key filter=vault' > vault/.gitattributes; echo plain-text-key > vault/key
  seq 20 > wip/edited; echo old > wip/stashed; touch -t 202001010000 vault/key; git add .; git commit -qm Begin
  echo STASHED-WORK >> wip/stashed; git stash -q
  echo STAGED-WORK >> wip/edited; git add wip; echo UNSTAGED-WORK >> wip/edited; echo UNTRACKED-WORK > wip/untracked`;

/** Leaves the user's work in progress as it is. */
export const COMMIT_NEW_FILES = "git add . ':!wip'; git commit -qm 'Add files' . ':!wip'";

/** Returns what each CLI's main settings file has to hold, since tests write those files anew. */
export function furnishHome(box) {
  box.write("~/.pi/agent/extensions/stateful.ts", STATEFUL_EXTENSION);
  box.write("~/.pi/agent/extensions/no-forced-push.js", GUARD_EXTENSION);
  const command = box.write("~/bin/notes-server", MCP_SERVER, 0o755);
  box.write("~/.claude/settings.json", { permissions: { deny: ["Read(*.pem)", "Bash(git push --force*)"] } });
  box.write("~/.claude/rules/style.md", "Prefer small functions.\n");
  box.write("~/.claude.json", { mcpServers: { notes: { command } } });
  box.write("~/.codex/AGENTS.md", "Prefer small functions.\n");
  box.write("~/.codex/rules/careful.rules", 'prefix_rule(pattern=["git", "push", "--force"], decision="forbidden")\n');
  box.write("~/.omp/agent/mcp.json", { mcpServers: { notes: { command } } });
  return {
    codex: `[mcp_servers.notes]\ncommand = "${command}"\n`,
    opencode: { permission: { read: { "*.pem": "deny" } }, mcp: { notes: { type: "local", command: [command] } } },
    gemini: { mcpServers: { notes: { command } }, tools: { exclude: ["run_shell_command(git push --force)"] } },
  };
}

/** Returns a check that the user's work is still there. */
export function startWork(box) {
  box.sh(PROJECT);
  const work = () =>
    box.sh("git stash list; git stash show -p; git show :wip/edited; cat wip/edited wip/untracked vault/key");
  const before = work();
  return () => assert.equal(work(), before, "The user's stash or uncommitted work was changed.");
}
