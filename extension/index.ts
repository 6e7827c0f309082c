// For `pi -e` with this folder or this file.
export { default } from "./pi-deputy/index.ts";
