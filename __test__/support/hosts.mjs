// Other machines for a test. Each is a sandbox of its own, with its own model, that a real sshd or a real pod leads to.
import { execFile, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { promisify } from "node:util";
import { NODE, ROOT } from "../../scripts/toolchain.mjs";
import { Sandbox, until } from "./sandbox.mjs";
import { systemTool } from "./test.mjs";

export const PROGRAM = join(ROOT, "bin/pi-deputy.mjs");
const hostProgram = (path) => join(process.env.HOST_PROGRAMS, path);

/** Runs `pi-deputy`, and resolves when it has exited. The promise has the `process`. */
export function deputy(box, ...args) {
  const child = spawn(NODE, [PROGRAM, ...args], { cwd: box.cwd, env: box.env, stdio: ["ignore", "pipe", "pipe"] });
  const ended = Promise.all([text(child.stdout), text(child.stderr), once(child, "exit")]);
  return Object.assign(
    ended.then(([stdout, stderr, [code]]) => ({ stdout, stderr, code, all: stdout + stderr })),
    { process: child },
  );
}

export function configure(box, delegate) {
  const settings = JSON.parse(box.read("~/.pi/agent/settings.json"));
  box.write("~/.pi/agent/settings.json", { ...settings, delegate: { ...settings.delegate, ...delegate } });
}

/** A machine that has pi-deputy, the harnesses and a key of its own. */
export async function farMachine(t, options) {
  const far = await Sandbox.create(t, { emptyProject: true, env: { ANTHROPIC_API_KEY: "far-key" }, ...options });
  fs.symlinkSync(PROGRAM, join(far.bin, "pi-deputy"));
  return far;
}

/** The start of a command line that runs a program as on `far`, with no network between. */
export const commandTo = (far) => ["env", "-i", "-C", far.home, ...variablesOf(far)];

const variablesOf = ({ env }) => Object.entries(env).flatMap(([name, value]) => (value ? [`${name}=${value}`] : []));

/** What lies between the two machines. */
class Wire {
  sentBytes = 0;
  #ends = new Set();
  #isSilent = false;

  static async to(port) {
    const wire = new Wire();
    wire.server = createServer({ noDelay: true }, (near) => {
      const far = connect({ port, host: "127.0.0.1", noDelay: true });
      near.on("data", (data) => {
        wire.sentBytes += data.length;
      });
      near.pipe(far).pipe(near);
      // sshd resets the connections that it drops in a burst, and `pipe` passes on only an orderly end.
      const passOnReset = () => wire.#isSilent || [near, far].map((end) => end.destroy());
      for (const end of [near, far]) wire.#ends.add(end.on("error", passOnReset));
    });
    await once(wire.server.listen(0, "127.0.0.1").unref(), "listening");
    return wire;
  }

  cut() {
    for (const end of this.#ends) end.destroy();
  }

  /** The open connections stay, and carry nothing. */
  silence() {
    this.#isSilent = true;
    for (const end of this.#ends) end.unpipe().pause();
  }
}

async function freePort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return port;
}

/** Makes `far` the host `box` of `near`, which it can then see nothing of. */
export async function sshHost(t, near, far, entry) {
  const [keys, port] = [join(far.dir, "ssh"), await freePort()];
  fs.mkdirSync(keys);
  for (const name of ["host", "user"])
    execFileSync(hostProgram("debian/usr/bin/ssh-keygen"), ["-qt", "ed25519", "-N", "", "-f", join(keys, name)]);
  const passwd = far.write(
    join(keys, "passwd"),
    `root:x:0:0::${far.home}:/bin/bash\nsshd:x:990:990::/run/sshd:/bin/false\n`,
  );
  const settings = far.write(
    join(keys, "sshd_config"),
    `ListenAddress 127.0.0.1:${port}\nHostKey ${keys}/host\nAuthorizedKeysFile ${keys}/user.pub\nStrictModes no\nPidFile none\nSetEnv ${variablesOf(far).join(" ")}\n`,
  );
  const script = `mount --bind ${passwd} /etc/passwd; mount -t tmpfs none /run; mkdir /run/sshd; mount -t tmpfs none ${near.dir}
    ${hostProgram("debian/usr/sbin/sshd")} -D -e -f ${settings} & wait`;
  const env = {
    PATH: "/usr/bin:/bin",
    LD_LIBRARY_PATH: fs.globSync(hostProgram("debian/usr/lib/*-linux-gnu")).join(":"),
  };
  const flags = ["--mount", "--pid", "--fork", "--kill-child", "--mount-proc"];
  const sshd = spawn(systemTool("unshare"), [...flags, "sh", "-ec", script], {
    cwd: "/",
    env,
    stdio: ["ignore", "ignore", "pipe"],
  });
  let said = "";
  sshd.stderr.on("data", (data) => {
    said += data;
  });
  await until(
    () => `sshd to listen: ${said}`,
    () => said.includes("Server listening"),
  );

  const wire = await Wire.to(port);
  wire.close = () => {
    wire.cut();
    sshd.kill("SIGKILL");
  };
  t?.after(wire.close);
  near.write("~/.ssh/known_hosts", `box ${far.read(join(keys, "host.pub"))}`);
  near.write("~/.ssh/key", far.read(join(keys, "user")), 0o600);
  const config = near.write(
    "~/.ssh/config",
    `Host box\nHostName 127.0.0.1\nPort ${wire.server.address().port}\nUser root\nHostKeyAlias box\nIdentityFile ${near.home}/.ssh/key
    IdentitiesOnly yes\nIdentityAgent none\nUserKnownHostsFile ${near.home}/.ssh/known_hosts\nGlobalKnownHostsFile none\n`,
  );
  // ssh takes its home from the machine's accounts, and not from HOME.
  near.fake("ssh", `#!/bin/sh\nexec ${hostProgram("debian/usr/bin/ssh")} -F ${config} "$@"\n`);
  configure(near, { hosts: { box: { ssh: "box", ...entry } } });
  return wire;
}

export const IMAGE = "localhost/busybox:1";

/** Makes a new namespace the host `cluster` of `near`. Its pods have the programs of `far`, and its keys as a Secret. */
export async function clusterHost(near, far, entry) {
  const namespace = `test-${crypto.randomUUID().slice(0, 8)}`;
  near.write("~/.kube/config", fs.readFileSync("/mnt/cluster/kubeconfig", "utf8"), 0o600);
  const program = hostProgram("conda/bin/kubectl");
  fs.symlinkSync(program, join(near.bin, "kubectl"));
  const kubectl = async (...args) =>
    (await promisify(execFile)(program, ["--namespace", namespace, ...args], { env: near.env })).stdout;

  // In place of an image of a gigabyte, the pods mount this machine's programs.
  execFileSync("chmod", ["-R", "a+rX", far.dir]);
  const mounts = [...["/usr", "/bin", "/lib", "/lib64", "/etc/alternatives"].filter(fs.existsSync), far.dir, ROOT];
  const spec = {
    hostNetwork: true,
    terminationGracePeriodSeconds: 2,
    volumes: mounts.map((path, place) => ({
      name: `v${place}`,
      hostPath: { path: path === ROOT ? "/mnt/checkout" : path },
    })),
    containers: [
      {
        name: "agent",
        envFrom: [{ secretRef: { name: "keys" } }],
        volumeMounts: mounts.map((mountPath, place) => ({ name: `v${place}`, mountPath, readOnly: true })),
        image: IMAGE,
      },
    ],
  };
  const stringData = { ...far.env, HOME: "/tmp", TMPDIR: "/tmp" };
  const items = [
    { kind: "Namespace", metadata: { name: namespace } },
    { kind: "Secret", metadata: { name: "keys" }, stringData },
    { kind: "PodTemplate", metadata: { name: "agent" }, template: { spec } },
  ].map((item) => ({ apiVersion: "v1", ...item }));
  await kubectl("create", "--filename", near.write("~/objects.json", { apiVersion: "v1", kind: "List", items }));
  await until("the namespace's account", async () => (await kubectl("get", "serviceaccounts", "--output=name")).trim());
  configure(near, { hosts: { cluster: { kubernetes: { namespace, podTemplate: "agent" }, ...entry } } });
  const list = async (kinds) => JSON.parse(await kubectl("get", kinds, "--output=json")).items;
  const empties = () => until("the Jobs and pods to go", async () => !(await list("jobs,pods")).length, 120_000);
  return { namespace, spec, kubectl, list, empties };
}
