// A scripted team that works a backlog. Each part answers from what its request holds, so a restart changes nothing.
import { ROWS } from "./conformance.mjs";
import { COMMIT_NEW_FILES } from "./lived-in.mjs";
import { textOf } from "./model-server.mjs";
import { teamBox, work } from "./team.mjs";

export const ORDER = "Work through the backlog.";
export const CHECK = "! grep -rn BROKEN src && ! { test -e src/left && test -e src/right; }";
export const AGENTS = { coder: undefined, claudia: "harness: claude\npermission: edit" };

export const task = (id, more) => ({
  id,
  title: `Build part ${id}`,
  instructions: `JOB-${id}: write src/${id}.`,
  acceptance: `src/${id} exists, and the check passes.`,
  agent: "coder",
  reviewer: "codex",
  ...more,
});

const jobOf = ({ text }) => text.match(/JOB-([\w-]+):/)?.[1];

/** The messages that the model has not answered yet. */
const newsIn = ({ conversation }) =>
  textOf(conversation.slice(conversation.findLastIndex(({ role }) => role === "assistant") + 1));

/** Does as the controller's instructions say. `answers` has the guidance for each task that may ask. */
function controller(request, { tasks, answers = {}, endTurn = true }) {
  const news = newsIn(request);
  if (news.includes(ORDER)) return work("agents");
  if (news.includes('"name":"coder"')) return work("create_tasks", { tasks, endTurn });
  const named = (...patterns) => patterns.flatMap((pattern) => [...news.matchAll(pattern)].map((match) => match[1]));
  const ids = named(/^Task: \S+, now review\n(?:.+\n)*?Name: (\S+)/gm, /^- (\S+) \(.*\) is in review/gm);
  const asking = named(/^Task: \S+, now blocked\n(?:.+\n)*?Name: (\S+)/gm, /^- (\S+) \(.*\) is blocked/gm).filter(
    (id) => answers[id],
  );
  const calls = [
    ...asking.map((id) => work("dispatch", { id, name: "coder", guidance: answers[id], endTurn })),
    ...(ids.length ? [work("complete", { ids, endTurn })] : []),
  ];
  return calls.length ? { calls: calls.flatMap((step) => step.calls) } : { text: "Noted." };
}

/** `script.coders` gives a task's shell command or reply, from the text of the request. So does `script.reviews`. */
export async function backlogBox(t, script, { settings, ...options } = {}) {
  const own = { editShell: "allow", ...settings, split: { commit: true, ...settings?.split } };
  const box = await teamBox(t, AGENTS, { settings: own, ...options });
  box.write(".pi/delegate/project.json", { verify: CHECK });
  box.write(".pi/split-mode.json", { enabled: true });
  box.write("src/shared", "one\n");
  box.sh(`${COMMIT_NEW_FILES}; git tag start`);
  box.model.otherwise = async (request) => {
    const { client, text } = request;
    if (client === "pi") return script.controller?.(request) ?? controller(request, script);
    const id = jobOf(request);
    if (client === "codex") return (await script.reviews?.[id]?.(text)) ?? { text: "Sound.\nVERDICT: approve" };
    const news = newsIn(request);
    const isTold = /JOB-|Go on with this task|report on the whole task|Go on with the task/.test(news);
    if (!isTold) return { text: `Wrote src/${id}, and read it back.` };
    const step = (await script.coders?.[id]?.(text)) ?? `echo ${id} > src/${id}`;
    return typeof step === "string" ? ROWS[client === "claude" ? "claude" : "pi"].shell(step) : step;
  };
  return box;
}

/** Oldest first: each commit's subject, and the files that it changes. */
export const commits = (box) =>
  box
    .sh("git log --reverse --format=%x00%s --name-only start..")
    .split("\0")
    .slice(1)
    .map((commit) => commit.split("\n").filter(Boolean));
