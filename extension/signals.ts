// Takes each of the engine's signals to what deals with it.
import type { Signal } from "../npm/addon.cjs";
import type { Deputy } from "./contracts.ts";
import { lazy } from "./deputy.ts";

const subagentsModule = lazy<typeof import("./subagent/subagents.ts")>(() => require("./subagent/subagents.ts"));

export function route(deputy: Deputy, signal: Signal): unknown {
  switch (signal.type) {
    case "price": {
      const listed = deputy.models?.getAll().filter((model) => model.id === signal.model) ?? [];
      return deputy.engine.reply(
        signal.id,
        listed.map(({ provider, cost }) => ({ provider, price: cost })),
      );
    }
    case "startSubagent":
    case "steerSubagent":
    case "answerSubagent":
    case "abortSubagent":
    case "releaseSubagent":
      deputy.subagents ??= subagentsModule().then(({ Subagents }) => new Subagents(deputy));
      return deputy.subagents.then(
        (subagents) => subagents.obey(signal),
        (error) => deputy.engine.report(signal.key, { type: "finished", error: String(error) }),
      );
    default:
      return deputy.attachment?.screen.hear(signal);
  }
}
