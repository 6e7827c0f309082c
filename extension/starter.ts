// What only pi knows, for a call that may start a run.
import { existsSync } from "node:fs";
import { resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { parseArgs } from "@earendil-works/pi-coding-agent";
import type { Caller, PiProgram } from "../npm/addon.cjs";
import type { Attachment, Deputy } from "./contracts.ts";

/** A call that was made in one of the latest sessions may still be about to start its run. */
const LATEST_PARENTS = 4;

/** Listing pi's models is slow, so a call that can use only the current one leaves the list out. */
export function starter(at: Attachment, { listsModels } = { listsModels: true }): Caller {
  at.mailbox();
  const { pi, ctx, deputy } = at;
  deputy.parents.delete(at.sessionId);
  deputy.parents.set(at.sessionId, {
    models: ctx.modelRegistry,
    conversation: ctx.sessionManager,
    scopedModels: ctx.scopedModels,
    hasUi: ctx.hasUI,
    kept: at.keptForChildren,
  });
  forgetOldParents(deputy);
  const listed = listsModels ? ctx.modelRegistry.getAvailable() : [];
  const available = listed.map(({ provider, id, name, cost }) => ({
    provider,
    id,
    name,
    price: cost.input + cost.output || 0,
  }));
  const current = ctx.model && `${ctx.model.provider}/${ctx.model.id}`;
  return {
    ...at.caller(),
    models: { current, thinking: pi.getThinkingLevel(), available },
    pi: piProgram(at),
    activeTools: at.toolsSetAside ?? pi.getActiveTools(),
    isCreatingAgent: at.isCreatingAgent,
  };
}

/** Each holds a whole conversation. A board has a chip while its session has a live run, which may yet need its parent. */
function forgetOldParents({ parents, engine }: Deputy): void {
  for (const id of [...parents.keys()].slice(0, -LATEST_PARENTS)) if (!engine.board(id).chip) parents.delete(id);
}

/** An agent may work in another folder, where a relative path would miss. */
function anchored(value: string): string {
  return existsSync(value) ? resolve(value) : value;
}

let startedAs: ReturnType<typeof readCommandLine> | undefined;

function piProgram({ ctx, deputy, providerFiles }: Attachment): PiProgram {
  startedAs ??= readCommandLine(deputy);
  const providers = ctx.modelRegistry.getRegisteredProviderIds();
  return {
    ...startedAs,
    providerFiles: Object.fromEntries(providers.map((id) => [id, providerFiles?.get(id) ?? null])),
  };
}

function readCommandLine(deputy: Deputy): Omit<PiProgram, "providerFiles"> {
  const script = process.argv[1];
  // A compiled pi names a script that exists only inside it.
  const hasScript = script && !/^(\/\$bunfs|[A-Za-z]:[\\/]~BUN)[\\/]/.test(script) && existsSync(script);
  const flags = parseArgs(process.argv.slice(2));
  const { extensions = [], noExtensions = false, apiKey } = flags;
  const withValues = (flag: string, values: (string | undefined)[] = []): string[] =>
    values.flatMap((value) => (value === undefined ? [] : [flag, anchored(value)]));
  return {
    command: hasScript ? [process.execPath, script] : [process.execPath],
    extensions: extensions.map(anchored),
    sharedArgs: [
      ...withValues("--skill", flags.skills),
      ...withValues("--system-prompt", [flags.systemPrompt]),
      ...withValues("--append-system-prompt", flags.appendSystemPrompt),
      ...(flags.excludeTools ? ["--exclude-tools", flags.excludeTools.join()] : []),
      ...(flags.noSkills ? ["--no-skills"] : []),
      ...(flags.noContextFiles ? ["--no-context-files"] : []),
    ],
    apiKey: apiKey && deputy.firstProvider ? [deputy.firstProvider, apiKey] : null,
    loadsOnlyThose: noExtensions,
    agentExtension: fileURLToPath(new URL("./controller/agent.ts", import.meta.url)),
  };
}
