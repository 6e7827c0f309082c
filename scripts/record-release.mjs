// `npm run record:release -- <commit>`: records what that commit stores and offers, for `__test__/released.test.mjs`.
import fs from "node:fs";
import { join } from "node:path";
import { RECORDS, releaseBox, storedFiles, useEverything } from "../__test__/support/released.mjs";

const [name, root] = process.argv.slice(2);
const box = await releaseBox(undefined, root);
try {
  const record = { interface: await useEverything(box, root), files: storedFiles(box) };
  fs.mkdirSync(RECORDS, { recursive: true });
  fs.writeFileSync(join(RECORDS, `${name}.json`), `${JSON.stringify(record, null, 1)}\n`);
} finally {
  await box.close();
}
