// A pi extension that starts nothing. It only makes the parent's conversation grow as pi-deputy's calls and results do.
export default function noSubagents(pi) {
  let count = 0;
  pi.registerTool({
    name: "subagent",
    label: "subagent",
    description: "Answers at once.",
    parameters: { type: "object", properties: { task: { type: "string" } } },
    async execute() {
      const id = `a${++count}`;
      const result = { customType: "result", content: `${id} done. ${"words ".repeat(44)}`, display: true };
      setTimeout(() => pi.sendMessage(result, { triggerTurn: true, deliverAs: "steer" }));
      return { content: [{ type: "text", text: `${id} started.` }], details: {} };
    },
  });
}
