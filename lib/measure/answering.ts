// Has a model answer a file's questions greedily, here or behind a URL, and grades the answers.
import { setTimeout as sleep } from "node:timers/promises";
import { InputError } from "../base/errors.ts";
import { isJsonObject } from "../base/exact_json.ts";
import { progress } from "../base/progress.ts";
import { formatsOf } from "../chat/chat.ts";
import type { Chat, Tool } from "../chat/conversation.ts";
import { ReplyReader, wholeReply } from "../chat/reply.ts";
import { Generator } from "../generate/generator.ts";
import type { GenerationEvent } from "../generate/protocol.ts";
import type { Example } from "../model/examples.ts";
import { jsonOrNothing, jsonSpans } from "../model/json_spans.ts";
import type { EngineSettings, LoadedModel } from "../runtimes/engine.ts";
import { FORMATS } from "../runtimes/registry.ts";
import { loadVariant } from "../variant/target.ts";
import type { Variant } from "../variant/variant.ts";
import { type Endpoint, timeRequest } from "./chat_client.ts";
import { plainPrompt } from "./generation.ts";
import { type Grade, grader, type Question } from "./grading.ts";
import { requestsOf } from "./replay.ts";

/** Room for a reason and other words, beside a token for each byte of the longest right answer. */
const SPARE_TOKENS = 512;
const THINKING_TOKENS = 2048;
/** Rows that are answered at once. */
const SLOTS = 8;
/** The caches of all slots together hold about this much, so long rows get fewer slots. */
const BATCH_TOKENS = 16_384;
const TRIES = 4;
/** Those of a row's settings that are part of its question. Its sampling and limits are not. */
const PROMPT_SETTINGS = ["tools", "response_format", "chat_template_kwargs"];

export interface Answer extends Grade {
  /** Without its thinking. */
  output: string;
  /** It reached its limit on tokens, and so is wrong. */
  cut?: true;
}

export interface AnswerOptions {
  /** The answers keep to it as a server's would. A row's own `response_format` wins. */
  schema?: unknown;
  /** The most that an answer may take. */
  outputTokens?: number;
}

type Reply = { text: string; cut: boolean };

/** Loads a variant with room for a batch of these questions. */
export async function answersOn(
  variant: Variant,
  settings: EngineSettings,
  questions: readonly Question[],
  options: AnswerOptions = {},
): Promise<Answer[]> {
  if (!questions.length) return [];
  const tokenizer = await FORMATS[variant.runtime].loadTokenizer(variant.path);
  const longest = questions.map((row) => JSON.stringify(chatOf(row, options.schema)))
    .reduce((a, b) => byteLength(b) > byteLength(a) ? b : a);
  // The row with most bytes need not have most tokens, and the template adds its own.
  const context_tokens = 2 * tokenizer.encode(longest).length + SPARE_TOKENS +
    (options.outputTokens ?? roomFor(questions, mayThink(tokenizer)));
  const sequences = Math.min(SLOTS, questions.length, Math.ceil(BATCH_TOKENS / context_tokens));
  await using model = await loadVariant(variant, { ...settings, sequences, context_tokens });
  return await answersOf(model, questions, options);
}

/** As many rows run at once as the engine has sequences, and what they start with is read once. */
export async function answersOf(
  model: LoadedModel,
  questions: readonly Question[],
  { schema, outputTokens = roomFor(questions, mayThink(model.tokenizer)) }: AnswerOptions = {},
): Promise<Answer[]> {
  const { engine, tokenizer } = model;
  const listeners = new Map<number, (event: GenerationEvent) => void>();
  const crash = Promise.withResolvers<never>();
  const generator = new Generator(model, {
    slots: engine.sequences,
    speculate: !!engine.batchInvariant,
    report: ({ events }) => events.forEach(([id, event]) => listeners.get(id)?.(event)),
    crash: crash.reject,
  });
  const ask = (question: Question, id: number) => {
    const { promise, resolve, reject } = Promise.withResolvers<Reply>();
    const chat = chatOf(question, schema);
    const isBare = !tokenizer.chatTemplate && chat.messages.length === 1;
    let [text, reader] = ["", new ReplyReader()];
    listeners.set(id, (event) => {
      if (event.type === "failed") {
        const fault = `The row on line ${question.line}: ${event.message}`;
        reject(event.code ? new InputError(fault) : new Error(fault));
      } else if (event.type === "accepted") reader = new ReplyReader(event.form);
      else {
        text += wholeReply(reader.read(event.text, event.finish?.reason)).text;
        const start = tokenizer.chatTemplate || chat.schema
          ? undefined
          : firstAnswer(text, question);
        if (start) generator.cancel(id);
        if (start || event.finish) {
          resolve({ text: start ?? text, cut: !start && event.finish!.reason === "length" });
        }
      }
    });
    generator.submit(id, {
      prompts: [isBare ? plainPrompt(model, chat.messages[0].content) : chat],
      sampling: { temperature: 0 },
      maxTokens: outputTokens,
      constraint: chat.schema === undefined ? undefined : { kind: "schema", schema: chat.schema },
      stream: !tokenizer.chatTemplate,
    });
    return promise.finally(() => listeners.delete(id));
  };
  try {
    return await Promise.race([gradeAll(questions, schema, engine.sequences, ask), crash.promise]);
  } finally {
    await generator.close();
  }
}

/** Through a server with OpenAI's API. A request that keeps failing ends the run, with no score. */
export function answersFrom(
  endpoint: Endpoint,
  questions: readonly Question[],
  { schema, outputTokens = roomFor(questions, false) }: AnswerOptions = {},
): Promise<Answer[]> {
  return gradeAll(questions, schema, SLOTS, async (question) => {
    const own = Object.entries(question.rest).filter(([key]) => PROMPT_SETTINGS.includes(key));
    const [body] = requestsOf([{ ...question, rest: Object.fromEntries(own) }], {
      model: endpoint.model,
      maxTokens: outputTokens,
      schema,
    });
    for (let tries = 1;; tries++) {
      const { text, cutOff, error } = await timeRequest(endpoint, body);
      if (!error) {
        return { text: wholeReply(new ReplyReader().read(text, "stop")).text, cut: cutOff };
      }
      if (tries === TRIES || !/^HTTP (429|503)/.test(error)) {
        throw new Error(`${endpoint.url} did not answer line ${question.line}: ${error}`);
      }
      await sleep(250 * 4 ** tries);
    }
  });
}

async function gradeAll(
  questions: readonly Question[],
  schema: unknown,
  slots: number,
  ask: (question: Question, index: number) => Promise<Reply>,
): Promise<Answer[]> {
  const grade = grader(questions, schema);
  using bar = progress("Answering prompts", questions.length);
  const answers: Answer[] = [];
  // A generator is closed by the first loop that throws, which stops the others too.
  const waiting = (function* () {
    yield* questions.entries();
  })();
  await Promise.all(Array.from({ length: slots }, async () => {
    for (const [index, question] of waiting) {
      const { text: output, cut } = await ask(question, index);
      answers[index] = { output, ...grade(question, cut ? "" : output), ...cut && { cut } };
      bar.advance();
    }
  }));
  return answers;
}

/** The row as a server would put it to the template. */
function chatOf({ messages, rest = {} }: Example, schema: unknown): Chat {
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
function firstAnswer(text: string, { expected, answer }: Question): string | undefined {
  if (!Array.isArray(expected)) return jsonSpans(text).find(jsonOrNothing);
  const lines = answer.trim().split("\n").length;
  return new RegExp(String.raw`^\s*\S(.*\n){${lines}}`).exec(text)?.[0].trimEnd();
}

function roomFor(questions: readonly Question[], thinks: boolean): number {
  return SPARE_TOKENS + (thinks ? THINKING_TOKENS : 0) +
    questions.reduce((most, { answer }) => Math.max(most, byteLength(answer)), 0);
}

function mayThink(tokenizer: LoadedModel["tokenizer"]): boolean {
  return formatsOf(tokenizer).thinkingFormat !== undefined;
}

function byteLength(text: string): number {
  return new TextEncoder().encode(text).length;
}
