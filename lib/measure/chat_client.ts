// Sends chat requests to a server with OpenAI's API, and times them as a client sees them.
import { Buffer } from "node:buffer";
import { InputError, messageOf } from "../base/errors.ts";
import { option, wholeNumber } from "../base/options.ts";

export const DEFAULT_TIMEOUT_S = 300;

const STREAMED = { stream: true, stream_options: { include_usage: true } };
const CUT_REASONS = ["length", "content_filter"];

export const TIMEOUT_OPTIONS = {
  timeout_s: option(
    wholeNumber(1, 86_400),
    "<s>",
    `after which a request has failed (default: ${DEFAULT_TIMEOUT_S})`,
  ),
};

export interface Endpoint {
  /** Up to and with `/v1`. */
  url: string;
  apiKey?: string;
  model?: string;
  timeoutS: number;
}

/** A request that failed has `error`, and no figure of it counts. */
export interface TimedRequest {
  firstTokenMs: number;
  totalMs: number;
  outputTokens: number;
  /** It ended at its limit on tokens, or by the server's filter. */
  cutOff: boolean;
  /** Without any thinking that the server sent apart. */
  text: string;
  /** A trained variant's. */
  confidence?: number;
  error?: string;
  /** Of a response that is an error. */
  status?: number;
  retryAfterMs?: number;
}

/** Part of a stream, and when it came. */
interface Piece {
  bytes: Uint8Array;
  ms: number;
}

interface Chunk {
  error?: { message?: string };
  usage?: { completion_tokens?: number };
  choices?: {
    delta?: Record<string, unknown>;
    message?: Record<string, unknown>;
    finish_reason?: string | null;
    confidence?: number;
  }[];
}

/** Whether a target is a server. An address on the Hub names a model. */
export function isServerUrl(target: string): boolean {
  return /^https?:\/\/(?!(www\.)?(huggingface|hf)\.co\/)/i.test(target);
}

/** Takes a server's root, its `/v1`, or its chat route. */
export function apiRoot(text: string): string {
  const url = URL.parse(text);
  if (!url || url.username || url.password || url.search) {
    throw new InputError("Give a URL like http://localhost:8000, and any key in its own option");
  }
  return url.origin + (url.pathname.replace(/(\/chat\/completions)?\/*$/, "") || "/v1");
}

/**
 * Throws if nothing answers. Unless a model is named, it is `recorded`, which a file's rows name,
 * if that is served, and else the server's first.
 */
export async function endpointOf(
  url: string,
  { model, api_key, timeout_s }: { model?: string; api_key?: string; timeout_s?: number },
  recorded?: unknown,
): Promise<Endpoint> {
  const endpoint = { url: apiRoot(url), apiKey: api_key, timeoutS: timeout_s ?? DEFAULT_TIMEOUT_S };
  const listed = await modelsAt(endpoint);
  model ??= listed.find((id) => id === recorded) ?? listed[0] ?? recorded as string | undefined;
  return { ...endpoint, model };
}

/** None, if the server keeps no list. Throws if nothing answers. */
export async function modelsAt(endpoint: Endpoint): Promise<string[]> {
  const response = await send(endpoint, "/models").catch((error) => {
    throw new Error(`Cannot reach ${endpoint.url}: ${causeOf(error, endpoint)}`);
  });
  const models = (await response.json().catch(() => undefined))?.data;
  return Array.isArray(models) ? models.map((each) => String(each?.id)) : [];
}

/**
 * Times run from `startMs`, so that a request that was sent late is not taken for a quick one.
 * It asks for a stream, unless the body says otherwise.
 */
export async function timeRequest(
  endpoint: Endpoint,
  body: object,
  startMs = performance.now(),
  signal?: AbortSignal,
): Promise<TimedRequest> {
  const timed: TimedRequest = {
    firstTokenMs: 0,
    totalMs: 0,
    outputTokens: 0,
    cutOff: false,
    text: "",
  };
  try {
    if (!("stream" in body)) body = { ...body, ...STREAMED };
    const response = await send(endpoint, "/chat/completions", body, signal);
    if (!response.ok) {
      timed.status = response.status;
      timed.retryAfterMs = retryAfterMs(response.headers.get("Retry-After"));
      const { error } = chunkOf(await response.text());
      throw new Error(`HTTP ${response.status}${error?.message ? `: ${error.message}` : ""}`);
    }
    // Parsing waits for the end, since the client may share its cores with the server.
    const pieces: Piece[] = [];
    for await (const bytes of response.body!) {
      pieces.push({ bytes, ms: performance.now() - startMs });
    }
    timed.totalMs = performance.now() - startMs;
    let [ended, counted] = [false, undefined as number | undefined];
    const whole = Buffer.concat(pieces.map(({ bytes }) => bytes)).toString();
    const isWhole = /^\s*\{/.test(whole);
    for (const { data, ms } of isWhole ? [{ data: whole, ms: timed.totalMs }] : eventsOf(pieces)) {
      const { error, usage, choices = [] } = chunkOf(data);
      if (error) throw new Error(error.message ?? "an error in the stream");
      ended ||= data === "[DONE]" || choices.some((each) => each.finish_reason || each.message);
      timed.cutOff ||= choices.some((each) => CUT_REASONS.includes(each.finish_reason!));
      timed.confidence ??= choices[0]?.confidence;
      counted = usage?.completion_tokens ?? counted;
      // Many servers open with a chunk that only names the role, before the model has run.
      const parts = choices.map(({ delta, message }) => delta ?? message);
      if (!parts.some(hasOutput)) continue;
      timed.text += parts[0]?.content ?? "";
      timed.firstTokenMs ||= ms;
      timed.outputTokens++;
    }
    if (!ended) throw new Error("the answer was not a whole stream of events");
    timed.outputTokens = counted ?? timed.outputTokens;
  } catch (error) {
    timed.error = causeOf(error, endpoint);
  }
  timed.firstTokenMs ||= timed.totalMs;
  return timed;
}

function send(endpoint: Endpoint, route: string, body?: object, signal?: AbortSignal) {
  const { url, apiKey, timeoutS } = endpoint;
  return fetch(url + route, {
    ...body && { method: "POST", body: JSON.stringify(body) },
    headers: {
      "Content-Type": "application/json",
      // A stored answer would say nothing of the model's speed.
      "Cache-Control": "no-cache",
      ...apiKey && { Authorization: `Bearer ${apiKey}` },
    },
    // The prompts and the key go only where the user sent them.
    redirect: "manual",
    signal: AbortSignal.any([AbortSignal.timeout(1000 * timeoutS), ...signal ? [signal] : []]),
  });
}

/** The header holds seconds or a date. */
function retryAfterMs(header: string | null): number | undefined {
  if (!header) return undefined;
  const ms = /^[\d.]+$/.test(header) ? 1000 * Number(header) : Date.parse(header) - Date.now();
  return ms > 0 ? ms : undefined;
}

function chunkOf(text: string): Chunk {
  try {
    return JSON.parse(text) ?? {};
  } catch {
    return {};
  }
}

function* eventsOf(pieces: readonly Piece[]): Generator<{ data: string; ms: number }> {
  const decoder = new TextDecoder();
  let partial = "";
  for (const { bytes, ms } of pieces) {
    const lines = (partial + decoder.decode(bytes, { stream: true })).split("\n");
    partial = lines.pop()!;
    for (const line of lines) {
      if (line.startsWith("data:")) yield { data: line.slice("data:".length).trim(), ms };
    }
  }
}

function hasOutput(delta: Record<string, unknown> = {}): boolean {
  return Object.entries(delta ?? {}).some(([key, value]) => key !== "role" && value);
}

/** One short line, since the server's words are printed. They may quote the key. */
function causeOf(error: unknown, { timeoutS, apiKey }: Endpoint): string {
  if ((error as Error).name === "TimeoutError") return `no whole answer in ${timeoutS} s`;
  const message = messageOf((error as Error).cause ?? error);
  return (apiKey ? message.replaceAll(apiKey, "[key]") : message).replace(/\p{Cc}+/gu, " ").slice(
    0,
    200,
  );
}
