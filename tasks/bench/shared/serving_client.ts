// A server in a process of its own, as a user would start it, and a client for it.
import { createInterface } from "node:readline";
import { Readable } from "node:stream";
import { pathToFileURL } from "node:url";
import { shippedPath } from "../../../lib/base/paths.ts";
import { causeOfEnd, ownProgram } from "../../../lib/base/subprocess.ts";
import { sumSamples } from "../../../lib/server/metrics.ts";

const NO_CACHE = { "Content-Type": "application/json", "Cache-Control": "no-cache" };

export interface RunningServer extends AsyncDisposable {
  url: string;
  pid: number;
  /** From the start of the process until it said that it was ready. */
  startS: number;
  /** The last lines of its log. */
  log: string[];
  /** Sends SIGTERM and waits. */
  stop(): Promise<Deno.CommandStatus>;
}

/** Runs `lathe serve ARGS` on a free loopback port. */
export async function startServer(args: string[]): Promise<RunningServer> {
  const startMs = performance.now();
  const main = pathToFileURL(shippedPath("tasks", "main.ts")).href;
  const child = ownProgram(main, ["serve", ...args, "--port", "0", "--json"]).spawn();
  await child.stdin.close();
  const log: string[] = [];
  const logged = (async () => {
    for await (const line of linesOf(child.stderr)) if (log.push(line) > 100) log.shift();
  })();
  const ready = Promise.withResolvers<string | undefined>();
  const printed = (async () => {
    for await (const line of linesOf(child.stdout)) {
      if (line.includes('"url"')) ready.resolve(line.split('"')[3]);
    }
    ready.resolve(undefined);
  })();
  let running = true;
  const ended = Promise.all([child.status.finally(() => running = false), logged, printed]);
  const url = await ready.promise;
  if (!url) throw new Error(`No server: ${causeOfEnd((await ended)[0], log.join("\n"))}`);
  const stop = async () => {
    if (running) child.kill("SIGTERM");
    running = false;
    return (await ended)[0];
  };
  const startS = (performance.now() - startMs) / 1000;
  return {
    url,
    pid: child.pid,
    startS,
    log,
    stop,
    [Symbol.asyncDispose]: async () => void await stop(),
  };
}

function linesOf(stream: ReadableStream<Uint8Array>): AsyncIterable<string> {
  return createInterface({ input: Readable.from(stream) });
}

export function post(url: string, body: object, signal?: AbortSignal): Promise<Response> {
  return fetch(url, { method: "POST", headers: NO_CACHE, body: JSON.stringify(body), signal });
}

export interface Streamed {
  text: string;
  tokens: number;
  finishReason: string;
  firstTokenMs: number;
  totalMs: number;
}

/** One streamed completion with no cache of either kind, timed as its client sees it. */
export async function streamed(url: string, body: object, signal?: AbortSignal): Promise<Streamed> {
  const startMs = performance.now();
  const fields = { stream: true, stream_options: { include_usage: true }, cache_prompt: false };
  const response = await post(`${url}/v1/completions`, { ...fields, ...body }, signal);
  const chunks: Uint8Array<ArrayBuffer>[] = [];
  let firstTokenMs = 0;
  // Parsing waits for the end, since the client shares the cores with the server.
  for await (const chunk of response.body!) {
    // A long prompt is preceded by comments, which keep the connection alive.
    if (!firstTokenMs && new TextDecoder().decode(chunk).includes("data:")) {
      firstTokenMs = performance.now() - startMs;
    }
    chunks.push(chunk);
  }
  const totalMs = performance.now() - startMs;
  const all = await new Blob(chunks).text();
  if (!all.endsWith("data: [DONE]\n\n")) throw new Error(`A request failed: ${all.slice(-300)}`);
  const events = all.split("\n\n").filter((event) => event.startsWith("data:")).slice(0, -1)
    .map((event) => JSON.parse(event.slice(6)));
  return {
    text: events.map(({ choices }) => choices[0]?.text ?? "").join(""),
    tokens: events.at(-1).usage.completion_tokens,
    finishReason: events.findLast(({ choices }) => choices.length).choices[0].finish_reason,
    firstTokenMs,
    totalMs,
  };
}

export async function readMetric(url: string, pattern: string): Promise<number> {
  return sumSamples(await (await fetch(`${url}/metrics`)).text(), pattern);
}
