// What goes into and comes out of a generator. All of it is plain JSON, to cross between processes.
import { InputError } from "../base/errors.ts";
import type { Chat, Tool } from "../chat/conversation.ts";
import type { ReplyForm } from "../chat/reply_parts.ts";

export type Priority = "interactive" | "batch";
export type FinishReason = "stop" | "length";

/** A control that is left out does nothing. */
export interface Sampling {
  /** Default 1. Zero takes the likeliest token. */
  temperature?: number;
  topK?: number;
  topP?: number;
  minP?: number;
  repetitionPenalty?: number;
  presencePenalty?: number;
  frequencyPenalty?: number;
  /** As in llama.cpp, the penalties count only so many last tokens, the prompt's too. -1 is off. */
  penaltyWindow?: number;
  noRepeatNgramSize?: number;
  /** The penalty passes over the prompt's tokens, so that an answer can quote it. */
  penaltySparesPrompt?: boolean;
  /** Likewise, an n-gram of the prompt is never banned. */
  banSparesPrompt?: boolean;
  suppressTokens?: number[];
  /** Banned as the first token of the output. */
  beginSuppressTokens?: number[];
  /** The last token of each is banned after the others. */
  badWords?: number[][];
  /** The last token of each gets the bias after the others. */
  sequenceBias?: [number[], number][];
  minTokens?: number;
  /** Like `minTokens`, which replaces it, but it counts the prompt too. */
  minLength?: number;
  ignoreEos?: boolean;
  logitBias?: Record<string, number>;
  seed?: number;
}

/** What a request shares with others through any cache. */
export interface CacheUse {
  /** Only requests of one scope use what each other left behind. */
  cacheScope?: string;
  /** False: use nothing that other requests left behind, and leave nothing. */
  cachePrompt?: boolean;
}

export type ConstraintSource = CacheUse & Demand;

type Demand =
  | { kind: "grammar"; grammar: string }
  | { kind: "schema"; schema: unknown } & Formed
  /** Unless a call is `required`, the answer may be text instead, or JSON that fits `schema`. */
  | { kind: "tools"; tools: Tool[]; required: boolean; parallel: boolean; schema?: unknown }
    & Formed;

/** Admission adds these, from the chat template and from the prompt. */
type Formed = { form?: ReplyForm; shownKeys?: string[] };

export type Prompt = string | number[] | Chat;

export interface GenerationRequest extends CacheUse {
  prompts: Prompt[];
  /** Completions for each prompt. Default 1. Zero only counts the prompts' tokens. */
  n?: number;
  /** Default: until the context is full. Zero only reads the prompt. */
  maxTokens?: number;
  /** A limit on the prompt and the output together, for a prompt that is shorter. */
  maxLength?: number;
  sampling: Sampling;
  /** For what both `sampling` and the model's generation config leave open. */
  usualSampling?: Sampling;
  /** False: what the request leaves open is not taken from the model's generation config. */
  modelDefaults?: boolean;
  stop?: string[];
  constraint?: ConstraintSource;
  /** The most tokens that a think block may take. Before JSON or a call, also half of the room. */
  thinkingTokens?: number;
  /** How many alternatives to give with each token's log probability. */
  logprobs?: number;
  /** Starts each completion's text with its prompt, and its `logprobs` too. */
  echo?: boolean;
  /** Default interactive. */
  priority?: Priority;
  /** Without it, a completion comes in one piece, unless it has many log probabilities. */
  stream?: boolean;
}

export interface TokenLogprob {
  bytes: number[];
  /** Null for the first token of a prompt. */
  logprob: number | null;
  top: { bytes: number[]; logprob: number }[];
}

export interface Finish {
  reason: FinishReason;
  /** The stop string that ended it. */
  stop?: string;
  tokens: number;
  /** Those of `tokens` that were thinking. */
  thinkingTokens?: number;
  cachedTokens: number;
  queueMs: number;
  /** From arrival, so it includes `queueMs`. */
  firstTokenMs: number;
  /** From the first token to the last. */
  decodeMs: number;
  /** From a variant that was trained for a task: the chance, 0 to 1, that the whole answer is right. */
  confidence?: number;
}

export interface Delta {
  type: "delta";
  /** Which of the request's completions. */
  index: number;
  text: string;
  logprobs?: TokenLogprob[];
  finish?: Finish;
}

export interface Accepted {
  type: "accepted";
  promptTokens: number;
  /** How many of a chat's oldest messages were left out, to fit the context. */
  droppedMessages?: number;
  /** For a chat. */
  form?: ReplyForm;
  /** Where the grammar is narrower than a schema, or wider than that of a tool that is not strict. */
  unenforced?: string[];
}

/** Ends a request. With a `code`, the fault is the caller's. */
export interface Failure {
  type: "failed";
  message: string;
  code?: string;
  param?: string;
}

export type GenerationEvent = Accepted | Delta | Failure;

interface StepRecord {
  ms: number;
  /** If one sequence decoded alone: the time without its draft, which is what a budget limits. */
  plainMs?: number;
}

/** What happened since the last report, and how things stand. */
export interface Report {
  events: [request: number, event: GenerationEvent][];
  steps: StepRecord[];
  firstTokenMs: number[];
  interTokenMs: number[];
  counts: Partial<Record<CountName, number>>;
  running: number;
  waiting: number;
}

export type CountName =
  | "prompt_tokens"
  | "cached_tokens"
  | "generated_tokens"
  | "drafted_tokens"
  | "accepted_draft_tokens"
  | "decode_steps"
  | "decode_tokens"
  | "decode_seconds"
  | "decode_plain_seconds"
  | "preemptions";

/** A request that cannot be served as it stands. */
export class Refusal extends InputError {
  constructor(message: string, readonly param?: string, readonly code = "invalid_value") {
    super(message);
  }
}
