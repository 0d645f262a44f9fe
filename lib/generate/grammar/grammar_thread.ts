// Compiles a grammar away from the step loop. XGrammar cannot move a compiled grammar between
// threads, so a small one is compiled here from its EBNF, and a large one is matched over there.
import { once } from "node:events";
import { Worker } from "node:worker_threads";
import { type ConstraintSource, Refusal } from "../protocol.ts";
import { type CompiledGrammar, compileEbnf, type Matcher } from "./xgrammar.ts";

/** Those that compile, and those that hold a large grammar. More requests wait for one. */
const MAX_THREADS = 6;
const CALL_TIMEOUT_MS = 20_000;

/** Places in the memory that a large grammar's thread shares. A mask of 258 bits follows them. */
export const CELL = { state: 0, matcher: 1, kept: 2, token: 3, mask: 4, end: 13 };
export const STATE = { answered: 0, asked: 1, failed: 2 };
/** In place of a token. */
export const [CREATE, DISPOSE] = [-1, -2];

export type ThreadReply =
  | { unenforced: string[]; ebnf: string }
  | { unenforced: string[]; cells: Int32Array }
  | { failed: string; refusal?: { param?: string; code: string } };

export interface ReadyGrammar extends CompiledGrammar {
  unenforced: string[];
  holdsThread: boolean;
}

let idle: Worker | undefined;
let threads = 0;
const pool = new EventTarget();

/** An abort stops the work at once. */
export async function compileGrammar(
  source: ConstraintSource,
  signal?: AbortSignal,
): Promise<ReadyGrammar> {
  signal?.throwIfAborted();
  while (!idle && threads >= MAX_THREADS) await once(pool, "free", { signal });
  const worker = idle ?? startThread();
  idle = undefined;
  worker.ref();
  worker.postMessage(source);
  const [reply]: ThreadReply[] = await once(worker, "message", { signal }).catch((error) => {
    release(worker, { reusable: false });
    throw error;
  });
  worker.unref();
  if ("cells" in reply) return new RemoteGrammar(worker, reply.cells, reply.unenforced);
  release(worker, { reusable: "ebnf" in reply || !!reply.refusal });
  if ("ebnf" in reply) {
    return { ...await compileEbnf(reply.ebnf), unenforced: reply.unenforced, holdsThread: false };
  }
  const { failed, refusal } = reply;
  throw refusal ? new Refusal(failed, refusal.param, refusal.code) : new Error(failed);
}

function startThread(): Worker {
  threads++;
  return new Worker(new URL("grammar_thread_main.ts", import.meta.url));
}

function release(worker: Worker, { reusable }: { reusable: boolean }): void {
  if (reusable && !idle) idle = worker;
  else {
    threads--;
    worker.terminate();
  }
  pool.dispatchEvent(new Event("free"));
}

/** Its thread lives until it and all of its matchers are disposed of. */
class RemoteGrammar implements ReadyGrammar {
  readonly holdsThread = true;
  #users = 1;
  #nextId = 0;

  constructor(
    private readonly worker: Worker,
    private readonly cells: Int32Array,
    readonly unenforced: string[],
  ) {}

  /** It asks once for all the bytes that may follow a state, so most tries need no call. */
  matcher(): Promise<Matcher> {
    const id = this.#nextId++;
    const masks = [this.#call(id, 0, CREATE)];
    let [length, last] = [0, 0];
    const mask = () => masks[length] ??= this.#call(id, length - 1, last);
    this.#users++;
    return Promise.resolve({
      acceptToken(token) {
        if (!(mask()[token >> 5] >> token & 1)) return false;
        [length, last] = [length + 1, token];
        return true;
      },
      rollBack(tokens) {
        length -= tokens;
        masks.splice(length + 1);
      },
      getNextTokenBitmask: () => Promise.resolve(mask()),
      dispose: () => {
        if (this.#isSound) this.#call(id, 0, DISPOSE);
        this.dispose();
      },
    });
  }

  dispose(): void {
    if (--this.#users) return;
    // Wakes it, since a thread that waits cannot be stopped everywhere.
    Atomics.store(this.cells, CELL.state, STATE.failed);
    Atomics.notify(this.cells, CELL.state);
    release(this.worker, { reusable: false });
  }

  get #isSound(): boolean {
    return Atomics.load(this.cells, CELL.state) === STATE.answered;
  }

  /** Has a matcher keep so many of its tokens and take one more. Gives the mask after that. */
  #call(id: number, kept: number, token: number): Int32Array {
    const { cells } = this;
    if (this.#isSound) {
      cells.set([id, kept, token], CELL.matcher);
      Atomics.store(cells, CELL.state, STATE.asked);
      Atomics.notify(cells, CELL.state);
      const deadlineMs = performance.now() + CALL_TIMEOUT_MS;
      // The wake-up of the last answer may come late, and end this wait early.
      while (Atomics.wait(cells, CELL.state, STATE.asked, deadlineMs - performance.now()) === "ok");
    }
    if (!this.#isSound) throw new Error("The grammar's matcher failed");
    return cells.slice(CELL.mask);
  }
}
