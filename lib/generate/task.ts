// Makes a trained decoder do its task, whatever a client's request has besides the user's text.
import type { Chat } from "../chat/conversation.ts";
import type { Tokenizer } from "../model/tokenizer.ts";
import { confidenceOf } from "../task/confidence.ts";
import { copiedTokens } from "../task/copied_tokens.ts";
import { type Task, taskMessages } from "../task/task.ts";
import { type ConstraintSource, type GenerationRequest, type Prompt, Refusal } from "./protocol.ts";
import { logPartition } from "./selection.ts";

/** What ends a JSON value, the most final first. */
const CLOSERS = ["}", "]", '"', ","];
/** More than any logit, and than what a cut head takes off one. */
const CLOSER_BIAS = 2e4;
/** What is kept of the context, to close JSON in. */
const CLOSING_TOKENS = 32;
/** How many times as long as its prompt an answer may be, besides the task's `answerTokens`. */
const ANSWER_PER_PROMPT_TOKEN = 2;

/** What the client asks for itself, such as a schema or a temperature, still holds. */
export function withTask(request: GenerationRequest, task?: Task): GenerationRequest {
  if (!task || request.echo) return request;
  const { constraint, sampling } = request;
  if (constraint?.kind === "tools" && constraint.required) {
    throw new Refusal("This model was trained for one task, and calls no tools", "tool_choice");
  }
  const asked = constraint?.kind === "tools" ? constraintOf(constraint) : constraint;
  return {
    ...request,
    prompts: request.prompts.map((prompt) => asTrained(prompt, task)),
    sampling: { ...sampling, temperature: sampling.temperature ?? 0 },
    usualSampling: undefined,
    constraint: asked ?? constraintOf(task),
  };
}

function asTrained(prompt: Prompt, task: Task): Prompt {
  if (Array.isArray(prompt)) return prompt;
  const { messages, continues }: Chat = typeof prompt === "string"
    ? { messages: [{ role: "user", content: prompt }] }
    : prompt;
  if (continues) {
    throw new Refusal("This model was trained to give whole answers, not to go on", "messages");
  }
  // The task's own system prompt is in the template, if the model needs it at all.
  const read = taskMessages({ ...task, system: undefined }, messages);
  if (!read.some(({ role }) => role === "user")) {
    throw new Refusal("This model answers a user's message, and there is none", "messages");
  }
  return { messages: read };
}

function constraintOf(
  { schema, labels }: Pick<Task, "schema" | "labels">,
): ConstraintSource | undefined {
  if (schema !== undefined) return { kind: "schema", schema };
  const hex = (character: string) => `\\x${character.charCodeAt(0).toString(16).padStart(2, "0")}`;
  const quoted = labels?.map((label) => `"${label.replace(/["\\\r\n]/g, hex)}"`);
  return quoted && { kind: "grammar", grammar: `root ::= ${quoted.join(" | ")}` };
}

/** One answer to a task: its room, the tokens that it may copy, and how sure the model is of it. */
export class TaskAnswer {
  readonly headTokens?: number[];
  /** It outgrew its room, and was made to end. */
  ranAway = false;
  #leftTokens: number;
  #logProbability = 0;

  constructor(
    private readonly task: Task,
    private readonly tokenizer: Tokenizer,
    { prompt, maxTokens, request }: {
      prompt: number[];
      maxTokens: number;
      request: GenerationRequest;
    },
  ) {
    const { head, answerTokens = Infinity } = task;
    this.headTokens = head && [...copiedTokens(prompt, tokenizer)].filter((id) => id >= head.first);
    const endsWithContext = request.constraint && maxTokens !== request.maxTokens;
    this.#leftTokens = Math.min(
      answerTokens + ANSWER_PER_PROMPT_TOKEN * prompt.length,
      endsWithContext ? Math.max(maxTokens - CLOSING_TOKENS, maxTokens / 2) : Infinity,
    );
  }

  /** Once the room is used up, each token ends the answer, or as much as its grammar lets end. */
  steer(logits: Float32Array): void {
    if (this.#leftTokens > 0) return;
    this.ranAway = true;
    const { tokenizer } = this;
    const closers = CLOSERS.map((text) => tokenizer.encode(`\n${text}`).at(-1)!);
    [...tokenizer.stopIds, ...closers].forEach((id, at, { length }) =>
      logits[id] += (length - at) * CLOSER_BIAS
    );
  }

  /** `logits` are the model's own. */
  record(logits: Float32Array, token: number): void {
    this.#leftTokens--;
    this.#logProbability += logits[token] - logPartition(logits);
  }

  get confidence(): number {
    return confidenceOf(this.#logProbability, this.task.calibration);
  }
}
