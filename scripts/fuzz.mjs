// `npm run fuzz -- [seconds] [target…]`: runs the targets in `fuzz/` with cargo-fuzz (`cargo install cargo-fuzz`).
import fs from "node:fs";
import { join } from "node:path";
import { ROOT, run } from "./toolchain.mjs";

const [seconds = "60", ...named] = process.argv.slice(2);

// The crate as a Rust library. Declaring that in its own manifest would cost the addon its link-time optimization.
const library = join(ROOT, "target/fuzz-library");
fs.mkdirSync(library, { recursive: true });
fs.writeFileSync(
  join(library, "Cargo.toml"),
  fs.readFileSync(join(ROOT, "Cargo.toml"), "utf8").replace('"cdylib"', '"rlib"'),
);
fs.copyFileSync(join(ROOT, "Cargo.lock"), join(ROOT, "fuzz/Cargo.lock"));
for (const name of ["src", "templates"])
  if (!fs.existsSync(join(library, name))) fs.symlinkSync(join(ROOT, name), join(library, name));

const targets = fs.readdirSync(join(ROOT, "fuzz/targets")).map((file) => file.replace(".rs", ""));
for (const target of named.length ? named : targets) {
  const corpus = join(ROOT, "target/fuzz-corpus", target);
  fs.mkdirSync(corpus, { recursive: true });
  // The parsers are safe Rust, so no sanitizer and no nightly toolchain is needed.
  const options = ["--sanitizer=none", "--debug-assertions", "--target-dir=target/fuzz"];
  const inputs = [corpus, "fuzz/seeds", "__test__/recordings"];
  run("cargo", [
    "fuzz",
    "run",
    ...options,
    target,
    ...inputs,
    "--",
    `-max_total_time=${seconds}`,
    "-max_len=8192",
    "-verbosity=0",
    "-print_final_stats=1",
  ]);
}
