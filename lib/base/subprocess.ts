import { fileURLToPath } from "node:url";
import { shippedPath } from "./paths.ts";

/** A command that runs one of Lathe's own programs, given as a file URL, with its output piped. */
export function ownProgram(url: string, args: string[] = []): Deno.Command {
  return new Deno.Command(Deno.execPath(), {
    args: ["run", "-A", "-q", "-c", shippedPath("deno.json"), fileURLToPath(url), ...args],
    env: { NO_COLOR: "1" },
    stdin: "piped",
    stdout: "piped",
    stderr: "piped",
  });
}

/** One line on why a program ended early. */
export function causeOfEnd({ code, signal }: Deno.CommandStatus, stderr: string): string {
  if (signal === "SIGKILL") return "it was killed, most likely for want of memory";
  const lines = stderr.split("\n").map((line) => line.trim()).filter(Boolean);
  const words = lines.find((line) => /error|assert/i.test(line)) ?? lines.at(-1);
  return `it ended with ${signal ?? `exit code ${code}`}${words ? `: ${words}` : ""}`;
}
