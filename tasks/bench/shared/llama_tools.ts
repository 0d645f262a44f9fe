// llama.cpp's own programs, as peers. `LLAMA_CPP_BIN` names their folder.
import { existsSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { freePort } from "../../../lib/base/testing.ts";
import { causeOfEnd } from "../../../lib/base/subprocess.ts";

export interface LlamaSettings {
  threads: number;
  flash_attention: boolean;
}

export function llamaTool(name: string, variable = "LLAMA_CPP_BIN"): string | undefined {
  const folder = Deno.env.get(variable);
  const path = folder && join(folder, `${name}${Deno.build.os === "windows" ? ".exe" : ""}`);
  return path && existsSync(path) ? path : undefined;
}

/** Gives what the tool printed. */
export async function runTool(name: string, args: (string | number)[]): Promise<string> {
  const result = await new Deno.Command(llamaTool(name)!, { args: args.map(String) }).output();
  const [stdout, stderr] = [result.stdout, result.stderr].map((s) => new TextDecoder().decode(s));
  if (!result.success) throw new Error(`${name} failed: ${causeOfEnd(result, stderr)}`);
  return stdout;
}

/** Runs llama-server on a free loopback port, with no cache of prompts beyond its slots. */
export async function startLlamaServer(
  path: string,
  { threads, flash_attention }: LlamaSettings,
  { slots, contextTokens }: { slots: number; contextTokens: number },
  [program, ...moreArgs]: string[] = [llamaTool("llama-server")!],
): Promise<{ url: string; startS: number } & AsyncDisposable> {
  const asked = await new Deno.Command(program, { args: ["--help"] }).output();
  const help = new TextDecoder().decode(asked.stdout);
  const startMs = performance.now();
  const port = freePort();
  const args = [
    ...["-m", path, "-t", threads, "-fa", flash_attention ? "on" : "off", "-ngl", 0],
    ...["-np", slots, "-c", slots * contextTokens, "--cache-ram", 0, "--log-disable"],
    // Or the system may page a peer's weights out while it waits for its turn.
    ...help.includes("--load-mode") ? ["--load-mode", "mmap+mlock"] : ["--mlock"],
    ...["--host", "127.0.0.1", "--port", port, ...moreArgs],
  ].map(String);
  const streams = { stdin: "null", stdout: "null", stderr: "piped" } as const;
  const child = new Deno.Command(program, { args, ...streams }).spawn();
  let cause: string | undefined;
  const ended = Promise.all([child.status, new Response(child.stderr).text()])
    .then((end) => cause = causeOfEnd(...end));
  const url = `http://127.0.0.1:${port}`;
  const health = () => fetch(`${url}/health`).then((reply) => reply.json(), () => ({}));
  while ((await health()).status !== "ok") {
    if (cause) throw new Error(`llama-server failed: ${cause}`);
    await sleep(20);
  }
  return {
    url,
    startS: (performance.now() - startMs) / 1000,
    async [Symbol.asyncDispose]() {
      if (!cause) child.kill("SIGKILL");
      await ended;
    },
  };
}
