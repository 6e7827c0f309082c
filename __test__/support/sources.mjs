// Places to install pi-deputy from, on loopback: an npm registry and a git server.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import net from "node:net";
import { basename, join } from "node:path";
import { ROOT } from "../../scripts/toolchain.mjs";

async function listen(t, server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close());
  return `127.0.0.1:${server.address().port}`;
}

/** Serves these tarballs and nothing else. `asked` collects the paths of the requests. */
export async function registry(t, tarballs) {
  const manifestOf = (tarball) => JSON.parse(execFileSync("tar", ["-xzOf", tarball, "package/package.json"]));
  const [asked, answers] = [[], new Map()];
  const server = http.createServer((request, response) => {
    // npm escapes the slash in a scoped name.
    const url = decodeURIComponent(request.url);
    asked.push(url);
    response.writeHead(answers.has(url) ? 200 : 404, { connection: "close" }).end(answers.get(url) ?? "{}");
  });
  const url = `http://${await listen(t, server)}`;
  for (const tarball of tarballs) {
    const [manifest, path] = [manifestOf(tarball), `/-/${basename(tarball)}`];
    const { name, version } = manifest;
    const versions = { [version]: { ...manifest, dist: { tarball: url + path } } };
    answers.set(`/${name}`, JSON.stringify({ name, "dist-tags": { latest: version }, versions }));
    answers.set(path, fs.readFileSync(tarball));
  }
  return { url, asked };
}

/** Serves a repository of this checkout's files as they are now, and returns its source for `pi install`. */
export async function gitServer(t, box) {
  const repository = join(box.dir, "served/owner/pi-deputy.git");
  const listed = execFileSync("git", ["ls-files", "--cached", "--others", "--exclude-standard", "-z"], { cwd: ROOT });
  for (const name of listed.toString().split("\0"))
    if (name && fs.existsSync(join(ROOT, name))) fs.cpSync(join(ROOT, name), join(repository, name));
  box.sh(`cd ${repository}; git init -q; git add .; git commit -qm 'As it is now'`);
  // As inetd does, because the daemon cannot be asked to pick a free port.
  const server = net.createServer({ pauseOnConnect: true }, (socket) => {
    const args = ["daemon", "--inetd", "--export-all", `--base-path=${box.dir}/served`];
    spawn("git", args, { env: box.env, stdio: [socket, socket, "ignore"] });
    socket.destroy();
  });
  return `git:git://${await listen(t, server)}/owner/pi-deputy.git`;
}
