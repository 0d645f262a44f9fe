#!/usr/bin/env node
// What is installed as `lathe`. It starts Deno with the lock file, which `deno install` would leave out.
import { spawn } from "node:child_process";
import { createRequire } from "node:module";
import { constants } from "node:os";
import { dirname, join } from "node:path";
import process from "node:process";
import { fileURLToPath } from "node:url";

const root = fileURLToPath(new URL("..", import.meta.url));

/** The program itself. Its package's own launcher copies files about, and drops signals. */
function findDeno() {
  if (globalThis.Deno) return process.execPath;
  const { platform, arch } = process;
  const name = `@deno/${platform}-${arch}${platform === "linux" ? "-glibc" : ""}`;
  try {
    const beside = createRequire(createRequire(import.meta.url).resolve("deno/package.json"));
    const folder = dirname(beside.resolve(`${name}/package.json`));
    return join(folder, platform === "win32" ? "deno.exe" : "deno");
  } catch {
    return "deno";
  }
}

const project = [`--config=${join(root, "deno.json")}`, `--lock=${join(root, "deno.lock")}`];
const args = ["run", "-A", "--frozen", ...project, join(root, "tasks/main.ts")];
const child = spawn(findDeno(), [...args, ...process.argv.slice(2)], {
  stdio: "inherit",
  env: { DENO_NO_UPDATE_CHECK: "1", ...process.env, LATHE_END_WITH_PARENT: "1" },
});
for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) {
  // A terminal sends Ctrl-C to the child too, which would take a second one for impatience.
  process.on(signal, () => signal === "SIGINT" && process.stdin.isTTY || child.kill(signal));
}
child.on("error", (error) => {
  console.error(`error: Cannot start Deno (${error.code}): install it with npm install -g deno`);
  process.exit(1);
});
child.on("exit", (code, signal) => process.exit(code ?? 128 + constants.signals[signal]));
