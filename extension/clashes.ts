import type { ExtensionContext, SourceInfo } from "@earendil-works/pi-coding-agent";
import { tellUser } from "./deputy.ts";

/** Our tools or commands that another extension's names keep out. */
export interface Clash {
  rival: SourceInfo;
  names: string[];
}

/** One warning for each rival. */
export function warnOf(clashes: Clash[], ctx: ExtensionContext): void {
  for (const [advice, own] of Map.groupBy(clashes, ({ rival }) => adviceOn(rival))) {
    tellUser(ctx, `pi-deputy left out ${own.flatMap(({ names }) => names).join(", ")}, because ${advice}`, "warning");
  }
}

function adviceOn({ source, path, baseDir, origin, scope }: SourceInfo): string {
  // The settings name a local package from their own folder, and `pi remove` takes it from the current one.
  const name = /^(npm:|git[:@]|https?:|ssh:)/.test(source) ? source : (origin === "package" && baseDir) || path;
  const word = /^[\w@:/.+-]+$/.test(name) ? name : `'${name.replaceAll("'", "'\\''")}'`;
  const local = scope === "project" ? " --local" : "";
  let remedy = origin === "package" ? `run \`pi remove${local} ${word}\`` : `switch it off in \`pi config${local}\``;
  if (scope === "temporary") remedy = "start pi without its `-e`";
  return `${name} has the same name. To use pi-deputy's, ${remedy}.`;
}
