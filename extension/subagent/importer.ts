// pi loads each extension with a module cache of its own. Loading this one yields an `import` with an empty cache.
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";

export default function importer(pi: ExtensionAPI): void {
  pi.events.emit("importer", (path: string) => import(path));
}
