// Loads the native addon for this platform. `addon.d.cts` describes what it exports.
const { existsSync } = require("node:fs");
const { dirname } = require("node:path");
const { addonPath, PLATFORM } = require("./platform.cjs");
const { version, optionalDependencies: prebuilt } = require("../package.json");

// Only a packed pi-deputy lists the platform packages. A checkout builds its own addon.
const remedy = prebuilt
  ? "Remove pi-deputy with `pi remove` and install it again, with npm's optional dependencies allowed."
  : `Run \`npm run build\` in ${dirname(__dirname)} (it needs Rust), then restart pi.`;

function locate() {
  if (!prebuilt) {
    if (existsSync(addonPath(PLATFORM))) return addonPath(PLATFORM);
    throw new Error(`pi-deputy's addon is not built. ${remedy}`);
  }
  const name = `@pi-deputy/${PLATFORM}`;
  if (!prebuilt[name]) throw new Error(`pi-deputy has no addon for ${PLATFORM}. Install it from git to build one.`);
  try {
    return require.resolve(name);
  } catch (cause) {
    throw new Error(`pi-deputy's addon, the package ${name}, is missing. ${remedy}`, { cause });
  }
}

function load(path) {
  try {
    return require(path);
  } catch (cause) {
    throw new Error(`pi-deputy's addon does not load (${cause.message}). ${remedy}`, { cause });
  }
}

const {
  version: addonVersion,
  Engine,
  PiEngine,
  Program,
  SandboxedShell,
  TeamAgent,
  catalog,
  cleanText,
} = load(locate());
const found = addonVersion?.() ?? "older";
if (found !== version) {
  // A process cannot unload an addon, so `/reload` after an update still finds the old one.
  throw new Error(`pi-deputy is ${version}, but its addon is ${found}. Restart pi. If that does not help: ${remedy}`);
}
module.exports = { Engine, PiEngine, Program, SandboxedShell, TeamAgent, catalog, cleanText };
