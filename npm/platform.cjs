// Names this platform as napi-rs does. Each folder beside this file is the npm package of one platform's addon.
const { readFileSync } = require("node:fs");
const { join } = require("node:path");

function abi() {
  if (process.platform === "win32") return "-msvc";
  if (process.platform !== "linux") return "";
  // What this process has loaded decides. `process.report` knows too, but is slow enough to show in pi's start.
  // musl's file has another name on each system, so this looks for glibc's.
  return /\/libc(\.so\.6|-[\d.]+\.so)/.test(readFileSync("/proc/self/maps", "latin1")) ? "-gnu" : "-musl";
}

exports.PLATFORM = `${process.platform}-${process.arch}${abi()}`;

/** Where a build puts a platform's addon. */
exports.addonPath = (platform) => join(__dirname, platform, `pi-deputy.${platform}.node`);
