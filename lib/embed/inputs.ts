// From a request's inputs to the sequences that the model reads. None is cut unless that is asked
// for, or is what the model's own library does to a text.
import type { Tiktoken } from "js-tiktoken/lite";
import { Refusal } from "../generate/protocol.ts";
import type { Sequence } from "../runtimes/encoder_engine.ts";
import type { Embedder } from "./embedder.ts";

/** Beyond this, a text cannot be meant to fit, and tokenizing it would hold up the others. */
const MAX_CHARACTERS_PER_TOKEN = 32;
const MAX_DOCUMENT_CHARACTERS = 2 ** 18;

export interface EmbeddingRequest {
  inputs: (string | number[])[];
  /** Keeps only so many leading values of each vector. */
  dimensions?: number;
  /**
   * Whether an input that is too long is cut or refused. By default, it is cut where the model's own
   * library cuts it, and refused if it would not even fit the model.
   */
  truncate?: boolean;
  /**
   * For a reranker, whose inputs are documents. By default, one that does not fit beside the query
   * is read in parts, and scores as its best part does.
   */
  ranking?: { query: string; maxDocumentTokens?: number; maxParts?: number };
}

export interface Input {
  /** Only a document has more than one. */
  sequences: Sequence[];
  /** Says how a document was split or cut. */
  warning?: string;
}

/** Gives a function that reads the request's input of an index, or throws a `Refusal`. */
export function inputReader(
  embedder: Embedder,
  request: EmbeddingRequest,
): (index: number) => Promise<Input> {
  if (request.ranking) return documentReader(embedder, request);
  return async (index) => ({ sequences: [{ tokens: await tokensOf(embedder, request, index) }] });
}

/** Gateways look for these first words. */
function tooLong(limit: number, param: string, fault: string): Refusal {
  const message = `This model's maximum context length is ${limit} tokens, and ${param} ${fault}`;
  return new Refusal(message, param, "context_length_exceeded");
}

async function tokensOf(embedder: Embedder, request: EmbeddingRequest, index: number) {
  const { inputs, dimensions = 0, truncate } = request;
  const { width, vocabSize, readTokens, frame: { before, after }, tokenize } = embedder;
  const contextTokens = truncate === false ? readTokens : embedder.contextTokens;
  if (dimensions > width) throw new Refusal(`The model has ${width} dimensions`, "dimensions");
  const param = `input[${index}]`;
  const refusal = (size: string) =>
    tooLong(readTokens, param, `has ${size}: split the text, or set truncate to true`);
  const input = unframed(embedder, inputs[index]) ?? await openAiText(inputs[index] as number[]);
  if (input === undefined || (!before.length && !after.length && Array.isArray(inputs[index]))) {
    throw new Refusal(
      `Cannot tell which tokenizer the ids in ${param} are from: send the text`,
      param,
    );
  }
  const maxCharacters = MAX_CHARACTERS_PER_TOKEN * contextTokens;
  if (typeof input === "string" && input.length > maxCharacters && !truncate) {
    throw refusal(`${input.length} characters`);
  }
  const inner = typeof input === "string" ? await tokenize(input.slice(0, maxCharacters)) : input;
  const frameTokens = before.length + after.length;
  if (inner.length + frameTokens > contextTokens && !truncate) {
    throw refusal(`${inner.length + frameTokens} tokens`);
  }
  const tokens = [...before, ...inner.slice(0, readTokens - frameTokens), ...after];
  if (!tokens.length) throw new Refusal(`${param} is empty`, param);
  const stray = tokens.find((id) => !(id < vocabSize));
  if (stray === undefined) return tokens;
  throw new Refusal(
    `Token ${stray} in ${param} is outside the vocabulary of ${vocabSize}`,
    param,
  );
}

/** Undefined for ids that lack the model's frame, and so are not from its tokenizer. */
function unframed({ frame: { before, after } }: Embedder, input: string | number[]) {
  if (typeof input === "string") return input;
  const end = input.length - after.length;
  const isFramed = `${input.slice(0, before.length)};${input.slice(end)}` === `${before};${after}`;
  return isFramed ? input.slice(before.length, end) : undefined;
}

function documentReader(
  { tokenize, readTokens, pairFrame = [] }: Embedder,
  { inputs, truncate, ranking }: EmbeddingRequest,
): (index: number) => Promise<Input> {
  const { query, maxDocumentTokens = Infinity, maxParts = Infinity } = ranking!;
  const room = readTokens - (pairFrame.length - 2);
  const queryTokens = tokenize(query.slice(0, MAX_DOCUMENT_CHARACTERS));
  const pair = (first: number[], second: number[]): Sequence => {
    const runs = pairFrame.map(({ token }) =>
      typeof token === "number" ? [token] : { first, second }[token]
    );
    const types = runs.flatMap((run, at) => run.map(() => pairFrame[at].type));
    return { tokens: runs.flat(), types };
  };
  return async (index) => {
    const [text, param] = [inputs[index] as string, `documents[${index}]`];
    const first = await queryTokens;
    const isHuge = text.length > MAX_DOCUMENT_CHARACTERS;
    if (isHuge && !truncate && Math.min(maxDocumentTokens, maxParts) === Infinity) {
      const fault = `has over ${MAX_DOCUMENT_CHARACTERS} characters: split it, or give ` +
        "max_tokens_per_doc";
      throw tooLong(readTokens, param, fault);
    }
    const all = await tokenize(text.slice(0, MAX_DOCUMENT_CHARACTERS), { prompted: false });
    const second = all.slice(0, maxDocumentTokens);
    const fits = first.length + second.length <= room;
    if (
      !truncate && (query.length > MAX_DOCUMENT_CHARACTERS || (!fits && first.length > room / 2))
    ) {
      const fault = "leaves too little of that for a document: shorten it, or set truncate to true";
      throw tooLong(readTokens, "query", fault);
    }
    if (!fits && truncate === false) {
      const tokens = readTokens - room + first.length + second.length;
      throw tooLong(readTokens, param, `has ${tokens} with the query: split it`);
    }
    // As in Transformers, the longer of the two is cut first, and an odd token goes to it.
    const half = (first.length > second.length ? Math.ceil : Math.floor)(room / 2);
    const head = first.slice(0, Math.max(half, room - second.length));
    const size = Math.max(1, room - head.length);
    const count = Math.min(truncate ? 1 : maxParts, Math.ceil(second.length / size) || 1);
    const read = Math.min(second.length, count * size);
    const changes = [
      count > 1 && `was read in ${count} parts, and has the score of its best part`,
      (isHuge || read < all.length) && `was cut after ${read} tokens`,
      head.length < first.length && `was paired with only ${head.length} tokens of the query`,
    ].filter(Boolean);
    return {
      sequences: Array.from(
        { length: count },
        (_, part) => pair(head, second.slice(part * size, (part + 1) * size)),
      ),
      warning: changes.length ? `${param} ${changes.join(". It ")}` : undefined,
    };
  };
}

const CHECKED_IDS = 24;
let cl100k: Promise<Tiktoken> | undefined;

/**
 * On OpenAI's route ids are those of its own tokenizer, and LangChain for Python sends them. Undefined
 * for ids that this tokenizer would not have given.
 */
async function openAiText(ids: number[]): Promise<string | undefined> {
  cl100k ??= Promise.all([import("js-tiktoken/lite"), import("js-tiktoken/ranks/cl100k_base")])
    .then(([{ Tiktoken }, ranks]) => new Tiktoken(ranks.default));
  const tokenizer = await cl100k;
  // Its merges take quadratic time in a word's length, so only the start is checked.
  const start = ids.slice(0, CHECKED_IDS);
  const again = tokenizer.encode(tokenizer.decode(start), [], []);
  // A cut may change the last few.
  const sure = start.slice(0, ids.length > CHECKED_IDS ? -4 : undefined);
  return sure.every((id, at) => id === again[at]) ? tokenizer.decode(ids) : undefined;
}
