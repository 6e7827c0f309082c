// pi's start screen names an extension after the folder of its entry.
export { default } from "../index.ts";
