// Eight ways for a process to try to outlive the program that started it.
import { systemTool } from "./test.mjs";

export const KINDS = 8;

/** Writes a script that starts one of each and returns; each touches a file in `started/` first. */
export function descendantsScript(box) {
  const up = (name) => `touch ${box.cwd}/started/${name}`;
  const quiet = "</dev/null >/dev/null 2>&1";
  return box.write(
    "descendants.sh",
    `mkdir -p started
sh -c '${up("plain")}; exec sleep 301' ${quiet} &
sh -c 'trap "" TERM HUP INT; ${up("stubborn")}; exec sleep 302' ${quiet} &
setsid sh -c '${up("session")}; exec sleep 303' ${quiet} &
(setsid sh -c '${up("daemon")}; exec sleep 304' ${quiet} &)
(setsid sh -c '${up("stdout")}; exec sleep 305' &)
(setsid sh -c '${up("no-environment")}; exec env -i ${box.bin}/sleep 306' ${quiet} &)
(setsid ${systemTool("perl")} -e '$0 = "x" x 4000; open my $f, ">", "started/title"; sleep 307' ${quiet} &)
(setsid sh -c 'trap "" TERM; ${up("forking")}; for i in $(seq 600); do (setsid sleep 30 &); sleep 0.1; done' ${quiet} &)
until [ "$(ls started | grep -c .)" = ${KINDS} ]; do sleep 0.05; done
touch all-started
`,
  );
}
