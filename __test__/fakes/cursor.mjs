#!/usr/bin/env node
// A fake Cursor CLI, written from the vendor's documentation.
import { actAs } from "./acp.mjs";

actAs({
  name: "cursor",
  version: "2026.10.22",
  modes: ["agent", "plan", "ask"],
  authMethod: "cursor_login",
  requests: { CreatePlan: "cursor/create_plan", AskQuestion: "cursor/ask_question" },
});
