// What a sandbox needs of the operating system: programs on its PATH, and a list of its processes.
import { execFileSync, spawnSync } from "node:child_process";
import fs from "node:fs";
import { delimiter, dirname, join } from "node:path";
import { findProgram, gitForWindows, IS_WINDOWS } from "../../scripts/machine.mjs";
import { NODE, PI } from "../../scripts/toolchain.mjs";
import { needs, needsLinux, systemTool } from "./test.mjs";

const USUAL_TOOLS =
  "bash cat chmod cp env git grep head ln ls mkdir mv nohup rm sed seq sh sleep sort tail touch tr uname yes";
/** A slim Linux has no `ps`, and macOS has no `setsid`. */
const TOOLS_IF_PRESENT = ["ps", "setsid"];
const SETSID_IN_PERL = "#!/usr/bin/perl\nuse POSIX; fork and exit if getpgrp == $$; setsid; exec @ARGV;\n";

export const SH = IS_WINDOWS ? join(gitForWindows()[1], "sh.exe") : "/bin/sh";

/**
 * Checks that the machine has what a sandbox needs. The function that it returns fills a sandbox's `bin`, and gives the
 * variables that lead there. PATH has only these programs, so that no agent installed on the machine is ever found.
 */
export function providePrograms(pinnedPrograms, { claudeSandbox }) {
  for (const [name, path] of Object.entries(pinnedPrograms)) needs(`${name} for this platform`, fs.existsSync(path));
  if (IS_WINDOWS) return (box) => onWindows(box, pinnedPrograms);
  if (claudeSandbox) needsLinux();
  const tools = [
    ...USUAL_TOOLS.split(" "),
    ...TOOLS_IF_PRESENT.filter(findProgram),
    ...(claudeSandbox ? ["bwrap", "socat"] : []),
  ];
  const programs = {
    ...Object.fromEntries(tools.map((name) => [name, systemTool(name)])),
    ...pinnedPrograms,
    node: NODE,
    pi: PI,
  };
  return ({ bin }) => {
    for (const [name, target] of Object.entries(programs)) fs.symlinkSync(target, join(bin, name));
    if (!programs.setsid) fs.writeFileSync(join(bin, "setsid"), SETSID_IN_PERL, { mode: 0o755 });
    return { PATH: bin, SHELL: join(bin, "bash") };
  };
}

/** Few users may make links there, so PATH has the programs' own folders. */
function onWindows({ home, dir, bin }, pinnedPrograms) {
  const { SystemRoot, ComSpec, PATHEXT, ProgramFiles } = process.env;
  // Not Node's own folder, which may hold the machine's agents.
  fs.copyFileSync(NODE, join(bin, "node.exe"));
  const system = ["System32", "System32/WindowsPowerShell/v1.0"].map((folder) => join(SystemRoot, folder));
  const folders = new Set([bin, ...Object.values(pinnedPrograms).map(dirname), ...gitForWindows(), ...system]);
  return {
    ...{ SystemRoot, ComSpec, PATHEXT, ProgramFiles },
    PATH: [...folders].join(delimiter),
    USERPROFILE: home,
    APPDATA: join(home, "AppData/Roaming"),
    LOCALAPPDATA: join(home, "AppData/Local"),
    // Codex asks Windows for the home folder, and would find the real one.
    CODEX_HOME: join(home, ".codex"),
    TEMP: join(dir, "tmp"),
    TMP: join(dir, "tmp"),
  };
}

const PROCESSES_IN = {
  linux: (dir) =>
    fs.readdirSync("/proc").flatMap((pid) => {
      try {
        if (!/^\d+$/.test(pid) || !fs.readlinkSync(`/proc/${pid}/cwd`).startsWith(`${dir}/`)) return [];
        const command = fs.readFileSync(`/proc/${pid}/cmdline`, "utf8").replaceAll("\0", " ").trim();
        return [{ pid: Number(pid), command }];
      } catch {
        return []; // It has exited, or is not ours.
      }
    }),
  darwin(dir) {
    const read = (program, ...args) => spawnSync(program, args, { encoding: "utf8" }).stdout;
    const folders = [...read("/usr/sbin/lsof", "-w", "-d", "cwd", "-F", "pn").matchAll(/^p(\d+)\n(?:f.*\n)?n(.*)$/gm)];
    return folders
      .filter(([, , folder]) => folder.startsWith(`${dir}/`))
      .map(([, pid]) => ({ pid: Number(pid), command: read("/bin/ps", "-o", "command=", "-p", pid).trim() }));
  },
  /** Windows does not tell a process's working directory, so this finds those that run the sandbox's own files. */
  win32(dir) {
    const query =
      "Get-CimInstance Win32_Process | Select-Object ProcessId, ExecutablePath, CommandLine | ConvertTo-Json";
    return JSON.parse(execFileSync("powershell", ["-NoProfile", "-Command", query], { encoding: "utf8" }))
      .filter(({ ExecutablePath }) => ExecutablePath?.startsWith(`${dir}\\`))
      .map(({ ProcessId, CommandLine }) => ({ pid: ProcessId, command: CommandLine }));
  },
};

/** Each process whose working directory is in `dir`, with its id and command. */
export const processesIn = PROCESSES_IN[process.platform];
