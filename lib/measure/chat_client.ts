// Sends chat requests to a server with OpenAI's API, and times them as a client sees them.
import { InputError, messageOf } from "../base/errors.ts";
import { option, wholeNumber } from "../base/options.ts";
import { jsonOrNothing } from "../model/json_spans.ts";

export const DEFAULT_TIMEOUT_S = 300;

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
  /** It ended at its limit on tokens. */
  cutOff: boolean;
  /** Without any thinking that the server sent apart. */
  text: string;
  error?: string;
}

/** Part of a stream, and when it came. */
interface Piece {
  bytes: Uint8Array;
  ms: number;
}

interface Chunk {
  error?: { message?: string };
  usage?: { completion_tokens?: number };
  choices?: { delta?: Record<string, unknown>; finish_reason?: string | null }[];
}

/** Whether a target is a server. An address on the Hub names a model. */
export function isServerUrl(target: string): boolean {
  return /^https?:\/\/(?!(www\.)?(huggingface|hf)\.co\/)/i.test(target);
}

/** Takes a server's root, its `/v1`, or its chat route. */
export function apiRoot(text: string): string {
  const url = URL.parse(text);
  if (!url || url.username || url.password || url.search) {
    throw new InputError("Give a URL like http://localhost:8000, and any key with --api-key");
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
  const response = await send(endpoint, "/models").catch((error) => {
    throw new Error(`Cannot reach ${endpoint.url}: ${causeOf(error, endpoint)}`);
  });
  const models = (await response.json().catch(() => undefined))?.data;
  const listed = Array.isArray(models) ? models.map((each) => String(each?.id)) : [];
  model ??= listed.find((id) => id === recorded) ?? listed[0] ?? recorded as string | undefined;
  return { ...endpoint, model };
}

/** Times run from `startMs`, so that a request that was sent late is not taken for a quick one. */
export async function timeRequest(
  endpoint: Endpoint,
  body: object,
  startMs = performance.now(),
): Promise<TimedRequest> {
  const timed: TimedRequest = {
    firstTokenMs: 0,
    totalMs: 0,
    outputTokens: 0,
    cutOff: false,
    text: "",
  };
  try {
    const streamed = { ...body, stream: true, stream_options: { include_usage: true } };
    const response = await send(endpoint, "/chat/completions", streamed);
    if (!response.ok) {
      const { error } = jsonOrNothing(await response.text()) as Chunk ?? {};
      throw new Error(`HTTP ${response.status}${error?.message ? `: ${error.message}` : ""}`);
    }
    // Parsing waits for the end, since the client may share its cores with the server.
    const pieces: Piece[] = [];
    for await (const bytes of response.body!) {
      pieces.push({ bytes, ms: performance.now() - startMs });
    }
    timed.totalMs = performance.now() - startMs;
    let [ended, counted] = [false, undefined as number | undefined];
    for (const { data, ms } of eventsOf(pieces)) {
      const { error, usage, choices = [] } = jsonOrNothing(data) as Chunk ?? {};
      if (error) throw new Error(error.message ?? "an error in the stream");
      ended ||= data === "[DONE]" || choices.some((choice) => choice.finish_reason);
      timed.cutOff ||= choices.some((choice) => choice.finish_reason === "length");
      counted = usage?.completion_tokens ?? counted;
      // Many servers open with a chunk that only names the role, before the model has run.
      if (!choices.some(({ delta }) => hasOutput(delta))) continue;
      timed.text += choices[0].delta?.content ?? "";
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

function send({ url, apiKey, timeoutS }: Endpoint, route: string, body?: object) {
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
    signal: AbortSignal.timeout(1000 * timeoutS),
  });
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

/** One short line, since the server's words are printed. */
function causeOf(error: unknown, { timeoutS }: Endpoint): string {
  if ((error as Error).name === "TimeoutError") return `no whole answer in ${timeoutS} s`;
  return messageOf((error as Error).cause ?? error).replace(/\p{Cc}+/gu, " ").slice(0, 200);
}
