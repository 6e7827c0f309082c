// Takes each of the engine's signals to what deals with it.
import type { Signal } from "../npm/addon.cjs";
import { type Deputy, lazy } from "./deputy.ts";

const sidekicksModule = lazy(() => import("./sidekick/sidekicks.ts"));

export function route(deputy: Deputy, signal: Signal): unknown {
  switch (signal.type) {
    case "price": {
      const listed = deputy.models?.getAll().filter((model) => model.id === signal.model) ?? [];
      return deputy.engine.reply(
        signal.id,
        listed.map(({ provider, cost }) => ({ provider, price: cost })),
      );
    }
    case "startSidekick":
    case "steerSidekick":
    case "answerSidekick":
    case "abortSidekick":
    case "releaseSidekick":
      deputy.sidekicks ??= sidekicksModule().then(({ Sidekicks }) => new Sidekicks(deputy));
      return deputy.sidekicks.then(
        (sidekicks) => sidekicks.obey(signal),
        (error) => deputy.engine.report(signal.key, { type: "finished", error: String(error) }),
      );
    default:
      return deputy.attachment?.screen.hear(signal);
  }
}
