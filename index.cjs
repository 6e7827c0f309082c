// Loads the native addon for this platform. `index.d.ts` describes what it exports.
const { existsSync } = require("node:fs");
const { join } = require("node:path");

const platform = `${process.platform}-${process.arch}`;
const addon = join(__dirname, "npm", platform, "pi-deputy.node");

if (process.platform !== "linux") throw new Error(`pi-deputy runs only on Linux, not on ${process.platform}.`);
if (!existsSync(addon)) {
  throw new Error(
    `pi-deputy's addon is not built. Run \`npm run build\` in ${__dirname} (it needs Rust), then restart pi.`,
  );
}
try {
  const { Engine, catalog, cleanText } = require(addon);
  module.exports = { Engine, catalog, cleanText };
} catch (cause) {
  const remedy = `Run \`npm run build\` in ${__dirname}, then restart pi.`;
  throw new Error(`pi-deputy's addon does not load (${cause.message}). ${remedy}`, { cause });
}
