#!/usr/bin/env node
// A fake Devin, written from the vendor's documentation and a description of one recorded turn.
import { actAs } from "./acp.mjs";

actAs({
  name: "devin",
  version: "devin 3000.6.7 (260a97c8)",
  modes: ["accept-edits", "smart", "ask", "plan", "bypass"],
  authMethod: "devin-browser",
  meta: (usage) => Object.fromEntries(Object.entries(usage).map(([name, count]) => [`cognition.ai/${name}`, count])),
});
