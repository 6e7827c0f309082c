// A child's own copy of pi's settings. pi's manager locks each file to read it, and reads it as empty if the lock is held.
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { CONFIG_DIR_NAME, getAgentDir, SettingsManager } from "@earendil-works/pi-coding-agent";
import type { SubagentStart } from "../../npm/addon.cjs";

export function childSettings({ project, isTrusted }: SubagentStart): SettingsManager {
  // Left to itself, the SDK would trust the project.
  const options = { projectTrusted: isTrusted };
  const texts = {
    global: settingsIn(getAgentDir()),
    project: isTrusted ? settingsIn(join(project, CONFIG_DIR_NAME)) : "{}",
  };
  const copy = SettingsManager.fromStorage(
    {
      withLock(scope, change) {
        texts[scope] = change(texts[scope]) ?? texts[scope];
      },
    },
    options,
  );
  // Another pi may be halfway through writing a file, and only its lock can tell.
  const isWhole = texts.global && texts.project && !copy.drainErrors().length;
  return isWhole ? copy : SettingsManager.create(project, getAgentDir(), options);
}

function settingsIn(folder: string): string {
  const file = join(folder, "settings.json");
  return existsSync(file) ? readFileSync(file, "utf8") : "{}";
}
