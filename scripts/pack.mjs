// Makes the npm tarballs: one for each platform's addon, and the main package, which depends on them optionally.
// The checkout's own manifest does not name them, so that an install from git asks no registry for them.
import fs from "node:fs";
import { tmpdir } from "node:os";
import { basename, join } from "node:path";
import { addonPath } from "../npm/platform.cjs";
import { npm, ROOT } from "./toolchain.mjs";

const manifestIn = (...folder) => JSON.parse(fs.readFileSync(join(ROOT, ...folder, "package.json"), "utf8"));

export const PLATFORMS = fs
  .readdirSync(join(ROOT, "npm"))
  .filter((name) => fs.existsSync(join(ROOT, "npm", name, "package.json")));

/**
 * Returns the tarballs in the order in which to publish them.
 * @param options.isWhole Whether a platform without an addon is an error. Otherwise it gets no tarball.
 */
export function pack(destination, { isWhole, addonOf = addonPath, env = process.env }) {
  const built = PLATFORMS.filter((platform) => fs.existsSync(addonOf(platform)));
  const missing = PLATFORMS.filter((platform) => !built.includes(platform));
  if (isWhole ? missing.length : !built.length)
    throw new Error(`There is no addon for ${missing.join(", ")}. Run \`npm run build\` on each platform.`);

  const { private: _private, scripts: _scripts, ...main } = manifestIn();
  // npm accepts provenance only for a package that names the repository in which it was built.
  const repository = env.GITHUB_REPOSITORY && {
    type: "git",
    url: `git+${env.GITHUB_SERVER_URL}/${env.GITHUB_REPOSITORY}.git`,
  };
  const common = { version: main.version, license: main.license, repository };
  const names = PLATFORMS.map((platform) => manifestIn("npm", platform).name);
  const optionalDependencies = Object.fromEntries(names.map((name) => [name, main.version]));

  const stage = fs.mkdtempSync(join(tmpdir(), "pi-deputy-pack-"));
  /** `files` pairs each name in the package with its source. */
  const staged = (manifest, files) => {
    const folder = join(stage, manifest.name);
    for (const [name, source] of [...files, ["LICENSE", join(ROOT, "LICENSE")]])
      fs.cpSync(source, join(folder, name), { recursive: true });
    fs.writeFileSync(join(folder, "package.json"), `${JSON.stringify({ ...manifest, ...common }, null, 2)}\n`);
    return folder;
  };
  try {
    const sources = [...main.files, "README.md"]
      .map((name) => [name, join(ROOT, name)])
      .filter(([, path]) => fs.existsSync(path));
    const folders = [
      ...built.map((platform) =>
        staged(manifestIn("npm", platform), [[basename(addonPath(platform)), addonOf(platform)]]),
      ),
      staged({ ...main, optionalDependencies }, sources),
    ];
    fs.mkdirSync(destination, { recursive: true });
    const args = ["pack", "--loglevel=error", "--pack-destination", destination, ...folders];
    const listed = npm(args, { cwd: stage, env, stdio: ["ignore", "pipe", "inherit"] });
    return listed
      .trim()
      .split("\n")
      .map((name) => join(destination, name));
  } finally {
    fs.rmSync(stage, { recursive: true });
  }
}
