// Has a model answer rows greedily, here or behind a URL.
import { setImmediate, setTimeout as sleep } from "node:timers/promises";
import { InputError } from "../base/errors.ts";
import { isJsonObject } from "../base/exact_json.ts";
import { formatDuration } from "../base/units.ts";
import { formatsOf } from "../chat/chat.ts";
import type { Chat, Tool } from "../chat/conversation.ts";
import { ReplyReader, wholeReply } from "../chat/reply.ts";
import { Generator } from "../generate/generator.ts";
import type { GenerationEvent } from "../generate/protocol.ts";
import type { Example } from "../model/examples.ts";
import { jsonOrNothing, jsonSpans } from "../model/json_spans.ts";
import type { EngineSettings, LoadedModel } from "../runtimes/engine.ts";
import { FORMATS } from "../runtimes/registry.ts";
import type { EncoderAnswer } from "../task/answerer.ts";
import { MAX_MESSAGE_TOKENS, type Reading } from "../task/reading.ts";
import { loadVariant } from "../variant/target.ts";
import type { Variant } from "../variant/variant.ts";
import { type Endpoint, timeRequest } from "./chat_client.ts";
import { plainPrompt } from "./generation.ts";
import { requestsOf } from "./replay.ts";

/** Room for a reason and other words, beside a token for each byte of the longest right answer. */
const SPARE_TOKENS = 512;
const THINKING_TOKENS = 2048;
/** Rows that are answered at once. */
export const SLOTS = 8;
/** The caches of all slots together hold about this much, so long rows get fewer slots. */
const BATCH_TOKENS = 16_384;
/** Those of a row's settings that are part of its question. Its sampling and limits are not. */
const PROMPT_SETTINGS = ["tools", "response_format", "chat_template_kwargs"];
export const BUSY_STATUSES = [429, 503, 529];
/** A server that answers nothing over so many pauses, and for so long, is given up. */
const PATIENCE = { pauses: 3, ms: 60_000 };
/** A longer wait is for a quota, and not for a rate. */
const LONGEST_PAUSE_MS = 15 * 60_000;

export interface AnswerOptions {
  /** The answers keep to it as a server's would. A row's own `response_format` wins. */
  schema?: unknown;
  /** The most that an answer may take. */
  outputTokens?: number;
  /** The most rows to answer at once. */
  slots?: number;
}

export interface Reply {
  /** Without its thinking. */
  text: string;
  cut: boolean;
  confidence?: number;
}

/** Disposing of it drops the rows that are being answered. */
export interface Asker extends AsyncDisposable {
  /** How many rows to ask at once. */
  slots: number;
  /** Rejects with `Unanswered` where other rows may still be answered. */
  ask(row: Example): Promise<Reply>;
}

/** Its class gives a command's exit code, so a local model's refusal is an `InputError`. */
export type Unanswered = Error & { reason: string; status?: number };

/** Loads a variant with room for a batch of these rows. */
export async function variantAsker(
  variant: Variant,
  settings: EngineSettings,
  rows: readonly Example[],
  options: AnswerOptions = {},
): Promise<Asker> {
  if (variant.task?.kind === "encoder") return await encoderAsker(variant, settings, options);
  const tokenizer = await FORMATS[variant.runtime].loadTokenizer(variant.path);
  const longest = rows.values().map((row) => JSON.stringify(chatOf(row, options.schema)))
    .reduce((a, b) => byteLength(b) > byteLength(a) ? b : a);
  // The row with most bytes need not have most tokens, and the template adds its own.
  const context_tokens = 2 * tokenizer.encode(longest).length + SPARE_TOKENS +
    (options.outputTokens ?? roomFor(rows, mayThink(tokenizer)));
  const sequences = options.slots ??
    Math.min(SLOTS, rows.length, Math.ceil(BATCH_TOKENS / context_tokens));
  const model = await loadVariant(variant, { ...settings, sequences, context_tokens });
  const asker = modelAsker(model, rows, options);
  return {
    ...asker,
    async [Symbol.asyncDispose]() {
      await using _loaded = model;
      await asker[Symbol.asyncDispose]();
    },
  };
}

/** As many rows run at once as the engine has sequences, and what they start with is read once. */
export function modelAsker(
  model: LoadedModel,
  rows: readonly Example[],
  { schema, outputTokens }: AnswerOptions = {},
): Asker {
  const { engine, tokenizer, task } = model;
  // A trained model has learnt to end its answer, with a template or without.
  const isBase = !tokenizer.chatTemplate && !task;
  if (!task) outputTokens ??= roomFor(rows, mayThink(tokenizer));
  const running = new Map<number, { hear(event: GenerationEvent): void; fail(e: unknown): void }>();
  const generator = new Generator(model, {
    slots: engine.sequences,
    speculate: !!engine.batchInvariant,
    report: ({ events }) => events.forEach(([id, event]) => running.get(id)?.hear(event)),
    crash: (error) => running.forEach(({ fail }) => fail(error)),
  });
  let asked = 0;
  const ask = (row: Example) => {
    const id = asked++;
    const { promise, resolve, reject } = Promise.withResolvers<Reply>();
    const chat = chatOf(row, schema);
    const isBare = isBase && chat.messages.length === 1;
    let [text, reader] = ["", new ReplyReader()];
    const hear = (event: GenerationEvent) => {
      if (event.type === "failed") {
        const { code, message } = event;
        reject(code ? refusal(row, message) : new Error(`The row on line ${row.line}: ${message}`));
      } else if (event.type === "accepted") reader = new ReplyReader(event.form);
      else {
        const { finish } = event;
        text += wholeReply(reader.read(event.text, finish?.reason)).text;
        const start = isBase && !chat.schema ? firstAnswer(text, row) : undefined;
        if (start) {
          generator.cancel(id);
          resolve({ text: start, cut: false });
        } else if (finish) {
          resolve({ text, cut: finish.reason === "length", confidence: finish.confidence });
        }
      }
    };
    running.set(id, { hear, fail: reject });
    generator.submit(id, {
      prompts: [isBare ? plainPrompt(model, chat.messages[0].content) : chat],
      sampling: { temperature: 0 },
      maxTokens: outputTokens,
      constraint: chat.schema === undefined ? undefined : { kind: "schema", schema: chat.schema },
      stream: isBase,
    });
    return promise.finally(() => running.delete(id));
  };
  return { slots: engine.sequences, ask, [Symbol.asyncDispose]: () => generator.close() };
}

/** Rows that are asked at the same moment share a pass, as in a server. */
async function encoderAsker(
  variant: Variant,
  settings: EngineSettings,
  { slots = SLOTS }: AnswerOptions,
): Promise<Asker> {
  const { openTrainedEncoder } = await import("../variant/encoder_answers.ts");
  const encoder = await openTrainedEncoder(variant, settings);
  const waiting: Reading[] = [];
  let pass: Promise<EncoderAnswer[]> = Promise.resolve([]);
  const nextPass = async (last: typeof pass) => {
    await last;
    await setImmediate();
    return await encoder.answerRead(waiting.splice(0));
  };
  return {
    slots,
    async ask(row) {
      const reading = await encoder.read(row.messages);
      if (!reading) {
        throw refusal(row, `it has more than the ${MAX_MESSAGE_TOKENS} tokens of an encoder`);
      }
      const at = waiting.push(reading) - 1;
      if (!at) pass = nextPass(pass);
      const { text, confidence } = (await pass)[at];
      return { text, cut: false, confidence };
    },
    async [Symbol.asyncDispose]() {
      using _loaded = encoder;
      await pass.catch(() => {});
    },
  };
}

function refusal({ line }: Example, reason: string): Unanswered {
  return Object.assign(new InputError(`The row on line ${line}: ${reason}`), {
    reason,
    status: 400,
  });
}

export interface ServerOptions extends AnswerOptions {
  /** Has the last word on each request. */
  adapt?(body: Record<string, unknown>): object;
}

/** Through a server with OpenAI's API. When it says that it is busy, all slots pause. */
export function serverAsker(
  endpoint: Endpoint,
  rows: readonly Example[],
  options: ServerOptions = {},
): Asker {
  const { schema, outputTokens: maxTokens = roomFor(rows, false), slots = SLOTS } = options;
  const stop = new AbortController();
  const { signal } = stop;
  let [resumeMs, paused] = [0, { pauses: 0, ms: 0 }];
  const ask = async (row: Example): Promise<Reply> => {
    const own = Object.entries(row.rest).filter(([key]) => PROMPT_SETTINGS.includes(key));
    const [body] = requestsOf([{ ...row, rest: Object.fromEntries(own) }], {
      model: endpoint.model,
      maxTokens,
      schema,
    });
    while (true) {
      while (Date.now() < resumeMs) await sleep(resumeMs - Date.now(), undefined, { signal });
      const { text, cutOff: cut, confidence, error, status, retryAfterMs } = await timeRequest(
        endpoint,
        options.adapt?.({ ...body }) ?? body,
        undefined,
        signal,
      );
      signal.throwIfAborted();
      if (!error) {
        paused = { pauses: 0, ms: 0 };
        return { text: wholeReply(new ReplyReader().read(text, "stop")).text, cut, confidence };
      }
      // The slots that were refused together share one pause.
      const isNew = Date.now() >= resumeMs;
      const pauseMs = retryAfterMs ?? (isNew ? 1000 * 2 ** paused.pauses : 0);
      const isSpent = isNew && paused.pauses >= PATIENCE.pauses && paused.ms >= PATIENCE.ms;
      if (!BUSY_STATUSES.includes(status!) || isSpent || pauseMs > LONGEST_PAUSE_MS) {
        const reason = error +
          (retryAfterMs ? ` (it asks for a wait of ${formatDuration(retryAfterMs / 1000)})` : "");
        const fault = new Error(`${endpoint.url} did not answer line ${row.line}: ${reason}`);
        throw Object.assign(fault, { reason, status });
      }
      if (isNew) paused = { pauses: paused.pauses + 1, ms: paused.ms + pauseMs };
      resumeMs = Math.max(resumeMs, Date.now() + pauseMs);
    }
  };
  return { slots, ask, [Symbol.asyncDispose]: () => Promise.resolve(stop.abort()) };
}

/** Runs `work` on so many items at a time. After one has thrown, no other starts. */
export async function inSlots<T>(
  items: Iterable<T>,
  slots: number,
  work: (item: T) => Promise<void>,
): Promise<void> {
  // A generator is closed by the first loop that throws.
  const waiting = (function* () {
    yield* items;
  })();
  await Promise.all(Array.from({ length: slots }, async () => {
    for (const item of waiting) await work(item);
  }));
}

/** The row as a server would put it to the template. */
export function chatOf({ messages, rest = {} }: Example, schema: unknown): Chat {
  const format = rest.response_format as { json_schema?: { schema: unknown } } | undefined;
  return {
    messages,
    tools: Array.isArray(rest.tools)
      ? rest.tools.map((tool): Tool => tool?.function ?? tool)
      : undefined,
    variables: isJsonObject(rest.chat_template_kwargs) ? rest.chat_template_kwargs : undefined,
    schema: format?.json_schema?.schema ?? schema,
  };
}

/** A base model never stops, so its answer ends with its JSON, or with as many lines as it needs. */
function firstAnswer(text: string, { expected = [], answer = "" }: Example): string | undefined {
  if (!Array.isArray(expected)) return jsonSpans(text).find(jsonOrNothing);
  const lines = answer.trim().split("\n").length;
  return new RegExp(String.raw`^\s*\S(.*\n){${lines}}`).exec(text)?.[0].trimEnd();
}

function roomFor(rows: readonly Example[], thinks: boolean): number {
  return SPARE_TOKENS + (thinks ? THINKING_TOKENS : 0) +
    rows.reduce((most, { answer = "" }) => Math.max(most, byteLength(answer)), 0);
}

function mayThink(tokenizer: LoadedModel["tokenizer"]): boolean {
  return formatsOf(tokenizer).thinkingFormat !== undefined;
}

function byteLength(text: string): number {
  return new TextEncoder().encode(text).length;
}
