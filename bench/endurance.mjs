// pi's resident memory as subagents come and go in one session. Nothing forces a garbage collection.
import { join } from "node:path";
import { Comparison, EXTENSIONS, inSandbox, ORDINARY, rssMiB, start } from "./extensions.mjs";
import { judge, median } from "./figures.mjs";

const AT_ONCE = 10;
const [EARLY, LATE] = [250, 2000];
/** Memory rises and falls with V8's collections, so a figure is the median over this many batches. */
const BATCHES_IN_A_FIGURE = 5;

async function residentMemory(box) {
  const pi = await start(box);
  box.model.otherwise = ({ client }) => ({ text: client === "child" ? "FINDING" : "ok" });
  await pi.send("set_steering_mode", { mode: "all" });
  const samples = [];
  while (samples.length * AT_ONCE < LATE) {
    await pi.turn(box.spawning(AT_ONCE));
    const haveArrived = () => pi.events.filter(({ type, message }) => type === "message_end" && message.customType);
    await pi.until("the results", async () => haveArrived().length === AT_ONCE && !(await pi.state()).isStreaming);
    samples.push(rssMiB(pi.process.pid));
    // The benchmark's own records would grow with the square of the conversation.
    box.model.requests.length = pi.events.length = 0;
  }
  const after = (count) => median(samples.slice(count / AT_ONCE - BATCHES_IN_A_FIGURE, count / AT_ONCE));
  return [after(EARLY), after(LATE)];
}

const [[name, ours]] = EXTENSIONS;
const figures = new Comparison();
for (const [home, others] of Object.entries({ alone: [], "with five extensions": ORDINARY })) {
  const [early, late] = await inSandbox(ours, residentMemory, others);
  figures.add(`After ${EARLY} ${home}, MiB`, name, early);
  figures.add(`After ${LATE} ${home}, MiB`, name, late);
  judge(`Memory after ${LATE} ${home}, times that after ${EARLY}`, [late / early], { atMost: 1.1 });
}
const control = { ...ours, path: join(import.meta.dirname, "no-subagents.mjs") };
const [early, late] = await inSandbox(control, residentMemory);
figures.add(`After ${EARLY} alone, MiB`, "no subagents", early);
figures.add(`After ${LATE} alone, MiB`, "no subagents", late);
figures.print();
