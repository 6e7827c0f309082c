import type { ExtensionContext, SourceInfo } from "@earendil-works/pi-coding-agent";
import { tellUser } from "./deputy.ts";

/** Our tools or commands that another extension's names keep out. */
export interface Clash {
  rival: SourceInfo;
  names: string[];
}

const REMEDY = "To use pi-deputy's, remove that extension with `pi remove` or switch it off with `pi config`.";

/** One warning for each rival. */
export function warnOf(clashes: Clash[], ctx: ExtensionContext): void {
  for (const [rival, own] of Map.groupBy(clashes, ({ rival }) => nameOf(rival))) {
    const names = own.flatMap(({ names }) => names).join(", ");
    tellUser(ctx, `pi-deputy left out ${names}, because ${rival} has the same name. ${REMEDY}`, "warning");
  }
}

function nameOf({ source, path }: SourceInfo): string {
  return /^(npm|git):/.test(source) ? source : path;
}
