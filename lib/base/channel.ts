// Talks to a child process that runs one of Lathe's own programs: a JSON value a line, both ways.
import { GpuError, InputError, messageOf } from "./errors.ts";
import { parseExactJson } from "./exact_json.ts";
import { writeAll } from "./files.ts";
import { causeOfEnd, ownProgram } from "./subprocess.ts";

/** Native code may print too, so each message begins with this. */
const MARK = "\x1e";
const KEPT_LOG_CHARACTERS = 4000;
const EXIT_WAIT_MS = 2000;

/** An error on its way from one process to another. */
export interface SentError {
  failed: string;
  badInput: boolean;
  onGpu?: boolean;
}

/** The parent's side. The child is expected to end when its input does. */
export class Channel<Sent, Received> implements AsyncDisposable {
  /** The end of what the child has written to its standard error. */
  log = "";
  /** Takes each piece of it as it comes. */
  onLog?: (text: string) => void;
  /** Says why the child ended, after its last message has been received. */
  readonly ended: Promise<string>;
  #child: Deno.ChildProcess;
  #input: WritableStreamDefaultWriter<Uint8Array>;

  constructor(program: string, public receive: (message: Received) => void) {
    const child = this.#child = ownProgram(program).spawn();
    this.#input = child.stdin.getWriter();
    const read = readLines(child.stdout, (json) => this.receive(JSON.parse(json)));
    this.ended = Promise.all([child.status, this.#keepLog(), read])
      .then(([status]) => causeOfEnd(status, this.log))
      .finally(() => this.#input.close().catch(() => {}));
  }

  /** A write fails only if the child has ended, which `ended` tells. */
  send(message: Sent): void {
    this.#input.write(encode(message)).catch(() => {});
  }

  kill(): void {
    try {
      this.#child.kill("SIGKILL");
    } catch { /* It has ended already. */ }
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.#input.close().catch(() => {});
    const timer = setTimeout(() => this.kill(), EXIT_WAIT_MS);
    await this.ended;
    clearTimeout(timer);
  }

  async #keepLog(): Promise<void> {
    for await (const text of this.#child.stderr.pipeThrough(new TextDecoderStream())) {
      this.onLog?.(text);
      this.log = (this.log + text).slice(-KEPT_LOG_CHARACTERS);
    }
  }
}

/** A channel to a child that calls `answerRequests`. One request at a time. */
export class RequestChannel<Request, Reply> extends Channel<Request, { reply: Reply } | SentError> {
  #pending?: PromiseWithResolvers<Reply>;
  #end?: Error;

  /** `context` opens the message that tells of a child that ended. */
  constructor(program: string, context: string) {
    super(program, (message) => {
      if ("reply" in message) this.#pending?.resolve(message.reply);
      else this.#pending?.reject(receivedError(message));
    });
    // Once and not for each request, or every reply would be kept for as long as the child lives.
    this.ended.then((cause) => {
      this.#end = new Error(`${context}: ${cause}`);
      this.#pending?.reject(this.#end);
    });
  }

  /** An abort kills the child, which may be in native code that nothing else could stop. */
  async ask(request: Request, signal?: AbortSignal): Promise<Reply> {
    signal?.throwIfAborted();
    if (this.#end) throw this.#end;
    const { promise } = this.#pending = Promise.withResolvers<Reply>();
    const kill = () => this.kill();
    signal?.addEventListener("abort", kill);
    this.send(request);
    return await promise.catch((error) => Promise.reject(signal?.reason ?? error))
      .finally(() => signal?.removeEventListener("abort", kill));
  }
}

/** The child's side of `ask`. It ends with its input, even inside a request. */
export async function answerRequests<Request>(
  answer: (request: Request) => Promise<unknown>,
): Promise<never> {
  await readLines(Deno.stdin.readable, (json) => {
    answer(fromParent(json)).then((reply) => ({ reply }), sentError).then(sendToParent);
  });
  Deno.exit();
}

export function sendToParent<Message>(message: Message): void {
  writeAll(Deno.stdout, encode(message));
}

/** A user's schema in it keeps its numbers and the order of its keys. */
export function fromParent<Message>(json: string): Message {
  return parseExactJson(json, { keepSpelling: true }) as Message;
}

/** Gives each message as its JSON. */
export async function readLines(
  stream: ReadableStream<Uint8Array>,
  receive: (json: string) => void,
): Promise<void> {
  const decoder = new TextDecoder();
  let partial = "";
  for await (const chunk of stream) {
    const lines = decoder.decode(chunk, { stream: true }).split("\n");
    lines[0] = partial + lines[0];
    partial = lines.pop()!;
    for (const line of lines) {
      if (line.includes(MARK)) receive(line.slice(line.indexOf(MARK) + 1));
    }
  }
}

export function sentError(error: unknown): SentError {
  const [badInput, onGpu] = [error instanceof InputError, error instanceof GpuError];
  return { failed: messageOf(error), badInput, onGpu };
}

export function receivedError({ failed, badInput, onGpu }: SentError): Error {
  return new (badInput ? InputError : onGpu ? GpuError : Error)(failed);
}

function encode(message: unknown): Uint8Array {
  return new TextEncoder().encode(`${MARK}${JSON.stringify(message)}\n`);
}
