import { resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { PROJECT_FLAGS } from "./packages.ts";
import { shippedPath } from "./paths.ts";

/** Deno's arguments for one of Lathe's own programs, given by its path in the project. */
export function denoArguments(file: string, ...args: string[]): string[] {
  return ["run", "-A", "-q", ...PROJECT_FLAGS, resolve(shippedPath(), file), ...args];
}

/** A command that runs one of Lathe's own programs, given as a file URL, with its output piped. */
export function ownProgram(url: string, args: string[] = []): Deno.Command {
  return new Deno.Command(Deno.execPath(), {
    args: denoArguments(fileURLToPath(url), ...args),
    env: { NO_COLOR: "1" },
    stdin: "piped",
    stdout: "piped",
    stderr: "piped",
  });
}

/** Runs a program to its end, and gives what it printed. `context` opens the error if it fails. */
export async function outputOf(program: string, args: string[], context: string): Promise<string> {
  const end = await new Deno.Command(program, { args, env: { NO_COLOR: "1" } }).output();
  const [stdout, stderr] = [end.stdout, end.stderr].map((bytes) => new TextDecoder().decode(bytes));
  if (!end.success) throw new Error(`${context}: ${causeOfEnd(end, stderr)}`);
  return stdout;
}

/** One line on why a program ended early. */
export function causeOfEnd({ code, signal }: Deno.CommandStatus, stderr: string): string {
  if (signal === "SIGKILL") return "it was killed, most likely for want of memory";
  const lines = stderr.split("\n").map((line) => line.trim()).filter(Boolean);
  const words = lines.find((line) => /error|assert/i.test(line)) ?? lines.at(-1);
  return `it ended with ${signal ?? `exit code ${code}`}${words ? `: ${words}` : ""}`;
}
