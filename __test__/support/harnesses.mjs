// Each harness's tools as its model calls them, so that one test serves all.
import { call } from "./pi.mjs";

const codexTool = (name, input) => call("exec", `text(await tools.${name}(${JSON.stringify(input)}))`);

export const codexPatch = (body) => codexTool("apply_patch", `*** Begin Patch\n${body}\n*** End Patch`);

export const HARNESSES = {
  claude: {
    shell: (command) => call("Bash", { command }),
    write: (file_path) => call("Write", { file_path, content: "x\n" }),
  },
  codex: {
    shell: (cmd) => codexTool("exec_command", { cmd }),
    write: (path) => codexPatch(`*** Add File: ${path}\n+x`),
  },
};

/** Claude Code refuses to bypass permissions as root unless it is told that the machine is disposable. */
export const AS_ROOT = { IS_SANDBOX: "1" };

/** Lines for a fake `claude` to print. */
export const claudeSays = {
  init: '{"type":"system","subtype":"init","session_id":"11111111-1111-4111-8111-111111111111","model":"m"}',
  text: (text) =>
    `{"type":"stream_event","event":{"type":"content_block_delta","delta":{"type":"text_delta","text":"${text}"}}}`,
  result: '{"type":"result","is_error":false,"modelUsage":{"m":{"inputTokens":5,"outputTokens":2,"costUSD":0.25}}}',
};
