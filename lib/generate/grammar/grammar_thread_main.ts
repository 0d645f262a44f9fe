// The other side of grammar_thread.ts.
import { setPriority } from "node:os";
import { parentPort } from "node:worker_threads";
import { messageOf } from "../../base/errors.ts";
import { type ConstraintSource, Refusal } from "../protocol.ts";
import { CELL, CREATE, DISPOSE, STATE, type ThreadReply } from "./grammar_thread.ts";
import { grammarOf } from "./source.ts";
import { type CompiledGrammar, compileEbnf, type Matcher } from "./xgrammar.ts";

/** XGrammar's time grows with the square of this, and is some tens of milliseconds here. */
const SMALL_EBNF_CHARACTERS = 2 ** 15;

// An engine's threads wait for each other, so one that loses its core stalls the step. Only on
// Linux is a priority the thread's own. It fails if the process is lower already.
try {
  if (Deno.build.os === "linux") setPriority(5);
} catch { /* See above. */ }

const reply = (message: ThreadReply) => parentPort!.postMessage(message);

parentPort!.on("message", async (source: ConstraintSource) => {
  try {
    const { ebnf, unenforced } = grammarOf(source);
    if (ebnf.length <= SMALL_EBNF_CHARACTERS) return reply({ ebnf, unenforced });
    const grammar = await compileEbnf(ebnf);
    const cells = new Int32Array(new SharedArrayBuffer(4 * CELL.end));
    reply({ cells, unenforced });
    await answerCalls(grammar, cells);
  } catch (error) {
    const refusal = error instanceof Refusal ? { param: error.param, code: error.code } : undefined;
    reply({ failed: messageOf(error), refusal });
  }
});

async function answerCalls(grammar: CompiledGrammar, cells: Int32Array): Promise<void> {
  const matchers = new Map<number, { matcher: Matcher; length: number }>();
  const answer = async (id: number, kept: number, token: number) => {
    if (token === CREATE) matchers.set(id, { matcher: await grammar.matcher(), length: 0 });
    const own = matchers.get(id)!;
    if (token === DISPOSE) return matchers.delete(id) && own.matcher.dispose();
    if (token !== CREATE) {
      if (own.length > kept) own.matcher.rollBack(own.length - kept);
      if (!own.matcher.acceptToken(token)) throw new Error("A mask allowed too much");
      own.length = kept + 1;
    }
    cells.set(await own.matcher.getNextTokenBitmask(), CELL.mask);
  };
  while (true) {
    while (Atomics.wait(cells, CELL.state, STATE.answered) === "ok");
    if (Atomics.load(cells, CELL.state) === STATE.failed) return;
    const state = await answer(cells[CELL.matcher], cells[CELL.kept], cells[CELL.token])
      .then(() => STATE.answered, () => STATE.failed);
    Atomics.store(cells, CELL.state, state);
    Atomics.notify(cells, CELL.state);
  }
}
