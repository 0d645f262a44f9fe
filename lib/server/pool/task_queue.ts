// Answers generation requests with a trained encoder, in shared passes. Requests take turns.
import { setImmediate } from "node:timers/promises";
import type { Message } from "../../chat/conversation.ts";
import { PendingReport } from "../../generate/pending_report.ts";
import { type GenerationRequest, type Prompt, Refusal } from "../../generate/protocol.ts";
import type { Report } from "../../generate/protocol.ts";
import { sum } from "../../math/stats.ts";
import type { Answerer, EncoderAnswer } from "../../task/answerer.ts";
import { MAX_MESSAGE_TOKENS, type Reading } from "../../task/reading.ts";
import type { Task } from "../../task/task.ts";

/** A pass holds its thread, and longer ones are no quicker for each token. */
const PASS_TOKENS = 256;

interface Waiting {
  request: GenerationRequest;
  arrivedMs: number;
  /** None, while they are being read. */
  readings?: Reading[];
  next: number;
}

export class TaskQueue {
  /** By id, in the order of their turns. */
  readonly #waiting = new Map<number, Waiting>();
  readonly #pending = new PendingReport();
  #isRunning = false;

  constructor(
    private readonly answerer: Answerer,
    private readonly listener: { report(report: Report): void; crash(error: unknown): void },
  ) {}

  async submit(id: number, request: GenerationRequest): Promise<void> {
    const waiting: Waiting = { request, arrivedMs: performance.now(), next: 0 };
    this.#waiting.set(id, waiting);
    try {
      refuseImpossible(request);
      waiting.readings = await Promise.all(request.prompts.map((prompt) => this.#read(prompt)));
      const promptTokens = sum(waiting.readings.map(({ tokens }) => tokens));
      const { unenforced } = formatFor(this.answerer.task, request);
      this.#pending.events.push([id, { type: "accepted", promptTokens, unenforced }]);
    } catch (error) {
      this.#pending.fail(id, error);
    }
    if (!waiting.readings || request.n === 0) this.#waiting.delete(id);
    if (!this.#isRunning) this.#run().catch(this.listener.crash);
  }

  cancel(id: number): void {
    this.#waiting.delete(id);
  }

  async #read(prompt: Prompt): Promise<Reading> {
    if (Array.isArray(prompt)) throw new Refusal("This model reads text, not token ids", "prompt");
    const [param, messages]: [string, Message[]] = typeof prompt === "string"
      ? ["prompt", [{ role: "user", content: prompt }]]
      : ["messages", prompt.messages];
    if (!messages.some(({ role }) => role === "user")) {
      throw new Refusal("This model answers a user's message, and there is none", param);
    }
    const reading = await this.answerer.read(messages);
    if (reading) return reading;
    throw new Refusal(
      `The message has more than the ${MAX_MESSAGE_TOKENS} tokens that this model reads: split it`,
      param,
      "context_length_exceeded",
    );
  }

  async #run(): Promise<void> {
    this.#isRunning = true;
    for (;;) {
      // Lets in what has come meanwhile, to share the pass.
      await setImmediate();
      const [pass, startMs] = [this.#nextPass(), performance.now()];
      if (!pass.length && !this.#pending.events.length) break;
      const readings = pass.map(({ waiting, prompt }) => waiting.readings![prompt]);
      const answers = pass.length ? await this.answerer.answerRead(readings) : [];
      pass.forEach((each, at) => this.#finish(each, answers[at], startMs));
      this.listener.report({ ...this.#pending.take(), running: 0, waiting: this.#waiting.size });
    }
    this.#isRunning = false;
  }

  /** Takes one prompt of each request in turn, until the pass is full. */
  #nextPass() {
    const pass = [];
    let room = PASS_TOKENS;
    for (const [id, waiting] of this.#waiting) {
      if (!waiting.readings) continue;
      room -= waiting.readings[waiting.next].tokens;
      if (pass.length && room < 0) break;
      pass.push({ id, waiting, prompt: waiting.next++ });
      this.#waiting.delete(id);
      if (waiting.next < waiting.readings.length) this.#waiting.set(id, waiting);
    }
    return pass;
  }

  #finish(
    { id, waiting, prompt }: { id: number; waiting: Waiting; prompt: number },
    { text: answer, confidence, promptTokens }: EncoderAnswer,
    startMs: number,
  ): void {
    const text = formatFor(this.answerer.task, waiting.request).write(answer);
    const { request: { n = 1, logprobs }, arrivedMs } = waiting;
    const firstTokenMs = performance.now() - arrivedMs;
    const times = { queueMs: startMs - arrivedMs, firstTokenMs, decodeMs: 0 };
    // The whole answer is one token, so a client that reads log probabilities gets the confidence.
    const token = logprobs !== undefined &&
      { bytes: [...new TextEncoder().encode(text)], logprob: Math.log(confidence || 1e-9) };
    for (let choice = 0; choice < n; choice++) {
      this.#pending.events.push([id, {
        type: "delta",
        index: prompt * n + choice,
        text,
        ...token && { logprobs: [{ ...token, top: logprobs ? [token] : [] }] },
        finish: { reason: "stop", tokens: 1, cachedTokens: 0, ...times, confidence },
      }]);
    }
    this.#pending.firstTokenMs.push(firstTokenMs);
    this.#pending.count("prompt_tokens", promptTokens);
    this.#pending.count("generated_tokens", n);
  }
}

/** A client that asks for JSON gets plain text as the field of its schema that is likeliest meant. */
function formatFor(task: Task, { constraint }: GenerationRequest) {
  const asked = constraint && "schema" in constraint ? constraint.schema : undefined;
  const { type, properties, required } = Object(asked);
  const keys = Object.keys(Object(properties));
  const key = keys.find((each) => Object(properties[each]).enum) ?? keys[0] ?? "answer";
  const isOwn = asked === undefined || task.schema !== undefined;
  const written = isOwn ? task.fields!.map(({ path }) => path[0]) : [key];
  const isUnmet = constraint?.kind === "grammar" ||
    [required ?? []].flat().some((each) => !written.includes(each));
  return {
    write: (text: string) =>
      isOwn ? text : JSON.stringify(type === "string" ? text : { [key]: text }),
    unenforced: isUnmet ? [constraint!.kind] : undefined,
  };
}

/** Sampling and limits have no say in a task's answer, but these ask for another thing. */
function refuseImpossible({ constraint, echo }: GenerationRequest): void {
  if (echo) throw new Refusal("This model cannot echo or score a prompt", "echo");
  if (constraint?.kind === "tools" && constraint.required) {
    throw new Refusal("This model gives its answer as text, and calls no tool", "tool_choice");
  }
}
