// Runs in the pods of a real Kubernetes.
import assert from "node:assert/strict";
import fs from "node:fs";
import { test } from "node:test";
import { claudeSays, HARNESSES } from "../support/harnesses.mjs";
import { clusterHost, configure, deputy, farMachine, IMAGE } from "../support/hosts.mjs";
import { Pi } from "../support/pi.mjs";
import { gate, Sandbox, until } from "../support/sandbox.mjs";

const { shell } = HARNESSES.claude;

async function machines(t, entry, prepare) {
  const near = await Sandbox.create(t, { settings: { editShell: "allow" }, harnesses: [] });
  const far = await farMachine(t, { emptyHome: true });
  prepare?.(far);
  return { near, far, cluster: await clusterHost(near, far, entry) };
}

test("a contest runs in two pods, is checked there, and leaves nothing in their logs", async (t) => {
  const { near, far, cluster } = await machines(t);
  const held = gate();
  far.model.clientOf = ({ model }) => model.match(/opus|sonnet/)?.[0];
  far.model.script("opus", shell("uname -n > made; echo good >> made"), () => held);
  far.model.script("sonnet", shell("echo bad > made"), () => held);
  const running = deputy(
    near,
    "claude:opus,claude:sonnet",
    "implement",
    "THE-PROMPT",
    "--host=cluster",
    "--verify=test -d /busybox && grep good made",
    "--json",
  );
  await until("both pods to be at work", () => far.model.requests.length === 4, 120_000);
  const objects = await cluster.list("jobs,pods");
  assert.deepEqual(
    objects.map(({ kind }) => kind),
    ["Job", "Job", "Pod", "Pod"],
  );
  for (const { spec } of objects.slice(0, 2))
    assert.ok(spec.activeDeadlineSeconds > 0 && spec.ttlSecondsAfterFinished > 0);
  for (const { metadata } of objects.slice(2)) assert.equal(await cluster.kubectl("logs", metadata.name), "");
  assert.doesNotMatch(JSON.stringify(objects), /THE-PROMPT/);
  held.open({ text: "Done." });
  const { stdout, all } = await running;
  assert.deepEqual(
    JSON.parse(stdout).runs.map(({ verify }) => verify.ok),
    [true, false],
    all,
  );
  await deputy(near, "apply", "a1");
  assert.match(near.read("made"), /good/);
  await cluster.empties();
});

test("a deleted pod gives one true result, and its run goes on from the saved work and a summary", async (t) => {
  const { near, far, cluster } = await machines(t);
  far.model.script("claude", { text: "SO-FAR", ...shell("echo saved > early; sleep 600") });
  const running = deputy(near, "claude", "implement", "FIRST-TASK", "--host=cluster");
  await until(
    "the first changes",
    () => fs.globSync(`${near.agentDir}/delegate/worktrees/*/*/tree/*/early`).length,
    120_000,
  );
  await cluster.kubectl("delete", "pods", "--all");
  assert.match((await running).all, /^\[delegate a1 failed.*The link to cluster was lost: its pod was deleted/s);
  await cluster.empties();

  far.model.script("claude", shell("cat early > late"));
  const { all } = await deputy(near, "a1", "NEXT-STEP");
  assert.match(all, /a\d done.*Its session ended with its pod/s);
  assert.match(far.model.from("claude").at(-1).text, /NEXT-STEP.*FIRST-TASK.*SO-FAR/s);
  await deputy(near, "apply", "a1");
  assert.equal(near.read("late"), "saved\n");
});

test("after kill -9 of pi the cluster removes the Job by itself", async (t) => {
  const { near, far, cluster } = await machines(t);
  far.model.script("claude", shell("sleep 600"));
  const pi = await Pi.start(near);
  await pi.tool("delegate", { harness: "claude", mode: "implement", task: "Edit", host: "cluster", background: true });
  await until("the request", () => far.model.requests.length, 120_000);
  await pi.kill();
  await cluster.empties();
  assert.deepEqual(near.processes(), []);
});

test("30 runs against a quota of 5 pods all end once each", { timeout: 600_000 }, async (t) => {
  const lines = [claudeSays.init, claudeSays.text("Done"), claudeSays.result].map((line) => `echo '${line}'`);
  const prepare = (far) => far.fake("claude", `#!/bin/sh\n${lines.join("\n")}\n`);
  const { near, cluster } = await machines(t, { maxConcurrent: 7 }, prepare);
  await cluster.kubectl("create", "quota", "few", "--hard=pods=5");
  await until("the quota", async () => (await cluster.list("quota"))[0].status.used);
  const pi = await Pi.start(near);
  const input = { harness: "claude", mode: "ask", task: "Look", host: "cluster" };
  await pi.begin({ calls: Array(30).fill({ name: "delegate", input }) });
  await pi.until("the parent to settle", () => pi.settledCount, 540_000);
  const ends = pi.events.filter(({ type }) => type === "tool_execution_end");
  const headers = ends.map(({ result }) => result.content[0].text.match(/^\[delegate (a\d+ done|.*)/s)[1]);
  assert.deepEqual(headers.sort(), Array.from({ length: 30 }, (_, place) => `a${place + 1} done`).sort());
  await cluster.empties();
});

test("a missing image or program, a pod that fits nowhere and a quota each have their own cause", async (t) => {
  const { near, cluster } = await machines(t);
  const status = async (kubernetes, startTimeoutMs) => {
    configure(near, {
      hosts: { cluster: { kubernetes: { namespace: cluster.namespace, ...kubernetes }, startTimeoutMs } },
    });
    return (await deputy(near, "status", "cluster")).all;
  };
  const withContainer = (more) => {
    const containers = [{ ...cluster.spec.containers[0], ...more }];
    return { podTemplate: near.write("~/pod.yaml", { spec: { ...cluster.spec, containers } }) };
  };
  assert.match(await status({ podTemplate: "agent" }), /claude \| \d.*cluster answered in/s);
  assert.match(await status({ image: IMAGE }), /`pi-deputy` cannot be started there/);
  assert.match(
    await status(withContainer({ image: "localhost/absent:1", imagePullPolicy: "Never" })),
    /its image cannot be had/,
  );
  assert.match(
    await status(withContainer({ resources: { requests: { cpu: 999 } } }), 8000),
    /cannot be scheduled.*Insufficient cpu/,
  );
  await cluster.empties();
  await cluster.kubectl("create", "quota", "none", "--hard=pods=0");
  await until("the quota", async () => (await cluster.list("quota"))[0].status.used);
  assert.match(await status({ podTemplate: "agent" }, 15_000), /quota is used up/);
  await cluster.empties();
});
