// What a release stored still opens, and what a program could rely on then is still there.
import assert from "node:assert/strict";
import fs from "node:fs";
import { join } from "node:path";
import { Pi, printMode } from "./support/pi.mjs";
import { RECORDS, releaseBox, restore, useEverything } from "./support/released.mjs";
import { results, scriptChildren } from "./support/subagents.mjs";
import { Controller, idOf } from "./support/team.mjs";
import { needsLinux, test } from "./support/test.mjs";

for (const file of fs.readdirSync(RECORDS)) {
  const [name, released] = [file.replace(".json", ""), JSON.parse(fs.readFileSync(join(RECORDS, file), "utf8"))];

  test(`the tools, commands, flags, settings, details and typings of ${name} are all still there`, async (t) => {
    needsLinux();
    const now = await useEverything(await releaseBox(t));
    const missing = Object.entries(released.interface).flatMap(([topic, lines]) =>
      lines.filter((line) => !now[topic].includes(line)).map((line) => `${topic}: ${line}`),
    );
    assert.deepEqual(missing, []);
    const isReleased = (line) => released.interface.tools.some((known) => known.startsWith(`${line.split(".")[0]}.`));
    const required = (lines) => lines.filter((line) => /^\w+\.required = /.test(line) && isReleased(line));
    assert.deepEqual(required(now.tools), required(released.interface.tools));
  });

  test(`every format that ${name} stored opens, and its runs continue`, async (t) => {
    needsLinux();
    const box = await releaseBox(t);
    restore(box, released.files);
    scriptChildren(box, { Remember: [], Unfinished: [] });
    const json = async (text) => JSON.parse((await printMode(box, "-p", `/delegate ${text} --json`)).stdout);
    assert.equal((await json("history")).transcripts.length, 5);
    assert.equal((await json("status")).totalCostUsd.toFixed(3), "0.774");

    const pi = await Pi.start(box, ["--approve", "--continue"]);
    await pi.until("the interrupted run", async () => (await pi.messages()).at(-1).details.status === "interrupted");
    const { runs } = (await pi.tool("subagent_list", {})).details;
    assert.deepEqual(
      runs.map(({ status }) => status),
      [...Array(8).fill("done"), "interrupted"],
    );
    const continued = async (id) => {
      const count = (await pi.messages()).length + 1;
      assert.equal((await pi.tool("subagent_message", { id, message: "MORE" })).text, `${id} continued.`);
      return (await results(pi, count)).findLast(({ details }) => details.id === id).text;
    };
    assert.match(await continued("a1"), /claude ask · readonly.*\nSession: (\S+)\n.*RESUMED-\1/s);
    await continued("a2");
    assert.match(box.model.from("pi harness").at(-1).text, /HARNESS-ANSWER.*MORE/s);
    await continued("a4");
    assert.match(box.model.from("Remember").at(-1).text, /SUBAGENT-ANSWER.*MORE/s);
    await continued("a9");
    assert.match(box.model.from("Unfinished").at(-1).text, /MORE/);
    await continued("a3");
    await pi.type("/delegate apply a3");
    assert.equal(box.sh("cat made file; git worktree list | grep -c ."), "work\nmore work\none\ntwo\n1\n");

    await pi.type("/split on");
    const controller = new Controller(pi);
    const id = idOf(box, "Work");
    assert.match(JSON.stringify(await controller.do("context", { id })), /Do Work.*A REQUIREMENT.*NOTE/);
    await controller.run(id, "coder", { guidance: "MORE" });
    assert.match(box.model.from("coder").at(-1).text, /CODER-ANSWER.*MORE/s);
    await controller.run(await controller.create("Clone"), "coder", { base: "docs" });
    assert.match(box.model.from("coder").at(-1).text, /STUDIED.*Do Clone/s);
  });
}
