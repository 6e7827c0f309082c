// Node's test functions, with one addition: a test that needs what this machine lacks is left out, and is named at the end.
import { test as nodeTest } from "node:test";
import { leaveOut, Unavailable } from "../../scripts/left-out.mjs";
import { findProgram, lacksUserNamespaces } from "../../scripts/machine.mjs";

export { describe } from "node:test";

export function test(name, ...rest) {
  const body = rest.pop();
  return nodeTest(name, ...rest, async (t) => {
    try {
      await body(t);
    } catch (error) {
      if (!(error instanceof Unavailable && leaveOut(t.fullName, error.message))) throw error;
      t.skip(`needs ${error.message}`);
    }
  });
}

export function needs(what, isThere) {
  if (!isThere) throw new Unavailable(what);
}

export const needsLinux = () => needs("Linux", process.platform === "linux");

export const needsUserNamespaces = () => needs("user namespaces", !lacksUserNamespaces());

/** The path of one of the machine's own programs. */
export function systemTool(name) {
  const found = findProgram(name);
  needs(name, found);
  if (["bwrap", "unshare"].includes(name)) needsUserNamespaces();
  return found;
}
