import type { LoadedModel } from "../runtimes/engine.ts";
import type { Chat, ChatPrompt } from "../chat/chat.ts";
import { type ReplyForm, ReplySplitter } from "../chat/reply_parts.ts";
import { inWrittenOrder } from "../chat/reshape.ts";
import { startingAt, startingPoints } from "../chat/shorten.ts";
import { THINK } from "../chat/thinking_formats.ts";
import type { Constraint, ConstraintCompiler } from "./grammar/constraint.ts";
import { shownKeys } from "./grammar/shown_keys.ts";
import { Completion } from "./completion.ts";
import { promptEncoder } from "./prompt_encoder.ts";
import { type Accepted, type GenerationRequest, type Prompt, Refusal } from "./protocol.ts";
import type { ConstraintSource } from "./protocol.ts";
import { ThinkingBudget } from "./thinking.ts";

/** Thinking leaves JSON or a call half of the room, and no less than this. */
const MIN_ANSWER_TOKENS = 20;

/** A chat that may be shortened leaves its answer this share of the context. */
const ANSWER_SHARE = 1 / 8;

/** A text that cannot be meant to fit is not tokenized. */
const MAX_CHARACTERS_PER_TOKEN = 32;
const ALWAYS_TOKENIZED_CHARACTERS = 2 ** 16;
/** A request's prompts up to this length take some milliseconds, and are tokenized between steps. */
const SHORT_CHARACTERS = 2 ** 14;

export type EncodeAside = (prompt: string | Chat, signal?: AbortSignal) => Promise<ChatPrompt>;

export interface AdmissionOptions {
  /** Tokenizes long prompts elsewhere. Without it, they hold up the steps. */
  encodeAside?: EncodeAside;
  grammarCacheBytes?: number;
}

/** Checks a request against a model and turns it into completions, before any of it reaches the engine. */
export class Admission {
  readonly #encodeHere: ReturnType<typeof promptEncoder>;
  #compiler?: Promise<ConstraintCompiler>;

  constructor(
    private readonly model: LoadedModel,
    private readonly options: AdmissionOptions = {},
  ) {
    this.#encodeHere = promptEncoder(model.tokenizer);
  }

  async admit(
    requestId: number,
    request: GenerationRequest,
    signal?: AbortSignal,
  ): Promise<{ completions: Completion[]; accepted: Accepted }> {
    const arrivedMs = performance.now();
    const { engine, tokenizer } = this.model;
    const { n = 1, maxTokens = Infinity, constraint: source } = request;
    this.#checkIds(Object.keys(request.sampling.logitBias ?? {}).map(Number), "logit_bias");
    const characters = request.prompts.reduce((sum, prompt) => sum + charactersOf(prompt), 0);
    const encode = (characters > SHORT_CHARACTERS && this.options.encodeAside) || this.#encodeHere;
    const encoded = (prompt: Prompt, roomTokens = n ? Math.min(1, maxTokens) : -Infinity) =>
      this.#encode(prompt, roomTokens, (text) => encode(text, signal));
    const prompts: ChatPrompt[] = [];
    let droppedMessages: number | undefined;
    for (const given of request.prompts) {
      let [prompt, own]: [Prompt, ChatPrompt?] = [given];
      if (isChat(given) && given.truncates) {
        const roomTokens = Math.min(maxTokens, Math.ceil(ANSWER_SHARE * engine.contextTokens));
        const shorter = await shortened(
          given,
          engine.contextTokens,
          (chat) => encoded(chat, roomTokens),
        );
        [prompt, own] = shorter;
        droppedMessages = given.messages.length - shorter[0].messages.length;
      }
      own ??= await encoded(prompt);
      const variables = { ...(prompt as Chat).variables, enable_thinking: false, thinking: false };
      prompts.push(
        cannotEndThinking(source, own) ? await encoded({ ...prompt as Chat, variables }) : own,
      );
    }
    const { form } = prompts[0];
    const toolNames = source?.kind === "tools" ? source.tools.map(({ name }) => name) : [];
    let constraints: Constraint[] = [];
    if (source) {
      this.#compiler ??= import("./grammar/constraint.ts").then((module) =>
        new module.ConstraintCompiler(tokenizer, this.options.grammarCacheBytes)
      );
      constraints = await (await this.#compiler).constrain(
        inForm(source, request.prompts, form),
        prompts.length * n,
        signal,
      );
    }
    // A stop string inside a JSON value would leave it cut off.
    const free = !source || source.kind === "grammar" ||
      (source.kind === "tools" && !source.required && source.schema === undefined);
    const completions = Array.from({ length: prompts.length * n }, (_, index) => {
      const { tokens, stop } = prompts[Math.floor(index / n)];
      const { maxLength = 0 } = request;
      const length = Math.min(
        engine.contextTokens,
        maxLength > tokens.length ? maxLength : Infinity,
      );
      const room = Math.min(maxTokens, length - tokens.length);
      const answerTokens = free ? 0 : Math.max(room >> 1, MIN_ANSWER_TOKENS);
      const budget = Math.min(request.thinkingTokens ?? Infinity, room - answerTokens);
      // A user's own grammar says where thinking ends.
      const isBudgeted = budget < room && source?.kind !== "grammar" && (free || form?.thinking);
      const stops = free ? [...request.stop ?? [], ...source?.kind === "grammar" ? [] : stop] : [];
      return new Completion({
        requestId,
        index,
        request,
        arrivedMs,
        prompt: tokens,
        maxTokens: room,
        stop: stops,
        reply: form && stops.length ? new ReplySplitter(form, toolNames) : undefined,
        constraint: constraints[index],
        thinking: form || isBudgeted
          ? new ThinkingBudget(tokenizer, form ?? {}, isBudgeted ? budget : Infinity)
          : undefined,
      }, this.model);
    });
    const promptTokens = prompts.reduce((sum, { tokens }) => sum + tokens.length, 0);
    const { unenforced } = constraints[0] ?? {};
    return {
      completions,
      accepted: { type: "accepted", promptTokens, form, unenforced, droppedMessages },
    };
  }

  /** A `roomTokens` of minus infinity sets no limit. */
  async #encode(
    prompt: Prompt,
    roomTokens: number,
    encode: (prompt: string | Chat) => ChatPrompt | Promise<ChatPrompt>,
  ): Promise<ChatPrompt> {
    const { contextTokens } = this.model.engine;
    const param = isChat(prompt) ? "messages" : "prompt";
    // Gateways look for OpenAI's words, and coding agents for Anthropic's.
    const tooLong = (size: string) =>
      new Refusal(
        `This model's maximum context length is ${contextTokens} tokens, the answer included, ` +
          `and the prompt is too long: ${size}. Shorten it, or serve with more --context-tokens`,
        param,
        "context_length_exceeded",
      );
    const characters = charactersOf(prompt);
    const limit = Math.max(ALWAYS_TOKENIZED_CHARACTERS, MAX_CHARACTERS_PER_TOKEN * contextTokens);
    if (characters > limit && roomTokens >= 0) throw tooLong(`${characters} characters`);

    const encoded = Array.isArray(prompt) ? { tokens: prompt, stop: [] } : await encode(prompt);
    if (!encoded.tokens.length) throw new Refusal("The prompt is empty", param);
    if (encoded.tokens.length + roomTokens > contextTokens) {
      throw tooLong(`${encoded.tokens.length} tokens > ${contextTokens - roomTokens} maximum`);
    }
    this.#checkIds(encoded.tokens, param);
    return encoded;
  }

  #checkIds(ids: readonly number[], param: string): void {
    const size = Math.min(this.model.engine.vocabSize, this.model.tokenizer.vocabSize);
    const bad = ids.find((id) => !(Number.isInteger(id) && id >= 0 && id < size));
    if (bad !== undefined) {
      throw new Refusal(`Token ${bad} in ${param} is outside the vocabulary of ${size}`, param);
    }
  }
}

/** The most of a chat that `encode` takes, with its prompt. Failing that, the least of it. */
async function shortened(
  chat: Chat,
  contextTokens: number,
  encode: (chat: Chat) => Promise<ChatPrompt>,
): Promise<[Chat, ChatPrompt?]> {
  // In English, that many characters are about an eighth of the context.
  const points = startingPoints(chat.messages, contextTokens / 2);
  const from = (index: number) => ({ ...chat, messages: startingAt(chat.messages, points[index]) });
  let best: [Chat, ChatPrompt?] = [from(points.length - 1)];
  // Bisection, which first tries the whole chat.
  for (let low = 0, high = points.length, at = 0; low < high; at = (low + high) >> 1) {
    try {
      best = [from(at), await encode(from(at))];
      high = at;
    } catch (error) {
      if (!(error instanceof Refusal && error.code === "context_length_exceeded")) throw error;
      low = at + 1;
    }
  }
  return best;
}

function inForm(source: ConstraintSource, prompts: Prompt[], form?: ReplyForm): ConstraintSource {
  if (source.kind === "grammar") return source;
  const texts = prompts.flatMap((prompt) =>
    isChat(prompt)
      ? prompt.messages.map(({ content }) => content)
      : typeof prompt === "string"
      ? prompt
      : []
  );
  const formed = {
    ...source,
    form,
    shownKeys: source.schema === undefined ? [] : shownKeys(texts),
  };
  if (formed.kind === "schema") return formed;
  return { ...formed, tools: inWrittenOrder(formed.tools, form?.callFormat) };
}

/** Then all that a user's grammar allows would be taken for thinking, and the answer be empty. */
function cannotEndThinking(source: ConstraintSource | undefined, { form }: ChatPrompt): boolean {
  return source?.kind === "grammar" && form?.thinking === "open" &&
    !source.grammar.includes((form.thinkingFormat ?? THINK).close);
}

function isChat(prompt: Prompt): prompt is Chat {
  return typeof prompt === "object" && !Array.isArray(prompt);
}

function charactersOf(prompt: Prompt): number {
  return Array.isArray(prompt) ? 0 : (isChat(prompt) ? JSON.stringify(prompt) : prompt).length;
}
