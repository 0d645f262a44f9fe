// A decoder's head: scores for tokens, and their cross-entropy.
import { indices, type Matrix, matrix } from "../../math/matrix.ts";
import type { Rows } from "./arena.ts";
import { requireIndex } from "./batch.ts";
import { BLOCK_BYTES } from "./kernels.ts";
import { multiply, multiplyBack, packInput } from "./modules.ts";
import { Parameter } from "./parameter.ts";
import { type Operand, operand, type Tape } from "./tape.ts";
import type { TokenLoss, TokenTargets } from "./types.ts";

/** The rows that are scored at once. */
export const SCORED_ROWS = 256;
/** The tokens whose gradient goes back at once, so that a panel of them stays in the cache. */
const TOKEN_RUN = 2048;

function tableFor(tape: Tape, head: Operand, vocabulary?: readonly number[]): Operand {
  if (!vocabulary) return head;
  const tokens = Int32Array.from(vocabulary, (token) => requireIndex(token, head.rows, "token"));
  return tape.gather(head, tokens, tape.temporary.rows(tokens.length, head.columns));
}

export async function logitsOf(
  tape: Tape,
  head: Operand,
  hidden: Matrix,
  vocabulary?: readonly number[],
): Promise<Matrix> {
  const table = tableFor(tape, head, vocabulary);
  const logits = matrix(hidden.rows, table.rows);
  multiply(tape, packInput(tape, tape.holdRows(hidden), false), table, {
    out: tape.holdRows(logits),
  });
  await tape.run();
  return logits;
}

/** For each position, the right token and then the soft ones: as columns, with their probabilities. */
function choicesOf({ at, tokens, vocabulary, soft }: TokenTargets, vocabSize: number) {
  const columnOf = vocabulary && new Map(vocabulary.map((token, column) => [token, column]));
  const choices = 1 + Math.floor((soft?.tokens.length ?? 0) / at.length || 0);
  const targets = new Int32Array(at.length * choices);
  const probabilities = new Float32Array(targets.length);
  for (let i = 0; i < targets.length; i++) {
    const [position, isSoft] = [Math.floor(i / choices), i % choices > 0];
    const token = isSoft ? soft!.tokens[i - position - 1] : tokens[position];
    if (columnOf && !columnOf.has(token)) {
      throw new RangeError(`The target ${token} is not in the vocabulary that was given`);
    }
    targets[i] = columnOf?.get(token) ?? requireIndex(token, vocabSize, "token");
    const share = soft?.share ?? 0;
    probabilities[i] = isSoft ? share * soft!.probabilities[i - position - 1] : 1 - share;
  }
  return { choices, targets, probabilities };
}

export async function tokenLoss(
  tape: Tape,
  head: Operand,
  hidden: Matrix,
  given: TokenTargets,
  goesBack: boolean,
): Promise<TokenLoss> {
  const { temporary } = tape;
  const at = Int32Array.from(given.at, (row) => requireIndex(row, hidden.rows, "row"));
  const { weight = 1 / at.length, vocabulary } = given;
  const weights = Float32Array.from(at, (_, i) => typeof weight === "number" ? weight : weight[i]);
  const { choices, targets, probabilities } = choicesOf(given, head.rows);
  const [losses, best] = [new Float32Array(at.length), new Int32Array(at.length)];
  const gradient = goesBack ? matrix(hidden.rows, hidden.columns) : undefined;

  /** Gives the gradient of `x`. */
  function goBack(x: Rows, table: Operand, ofLogits: Rows): Rows {
    const ofX = temporary.like(x);
    const panels = head instanceof Parameter ? tape.pack(x, true) : 0;
    const ofTable = temporary.rows(TOKEN_RUN, x.columns);
    for (let first = 0; first < table.rows; first += TOKEN_RUN) {
      const count = Math.min(TOKEN_RUN, table.rows - first);
      const rowBytes = (table.stride ?? table.columns) * (table.quantized ? BLOCK_BYTES : 4);
      const run = { ...table, at: table.at + first * rowBytes, rows: count };
      const ofRun = {
        at: ofLogits.at + 4 * first,
        rows: x.rows,
        columns: count,
        stride: table.rows,
      };
      multiplyBack(tape, ofRun, run, { out: ofX, adds: first > 0 });
      if (!(head instanceof Parameter)) continue;
      const sizes = { inputs: x.columns, outStride: x.columns };
      tape.add("outer", { ...operand(ofRun, true), panels, out: ofTable.at, ...sizes });
      const tokens = vocabulary?.slice(first, first + count) ?? indices(first, first + count);
      head.addToRows({ ...ofTable, rows: count }, Int32Array.from(tokens));
    }
    return ofX;
  }

  const runRows = Math.ceil(at.length / Math.ceil(at.length / SCORED_ROWS));
  for (let first = 0; first < at.length; first += runRows) {
    temporary.reset();
    const table = tableFor(tape, head, vocabulary);
    const rows = at.subarray(first, first + runRows);
    const x = tape.gather(tape.holdRows(hidden), rows, temporary.rows(rows.length, head.columns));
    const logits = temporary.rows(x.rows, table.rows);
    multiply(tape, packInput(tape, x, false), table, { out: logits });
    const own = (array: Float32Array | Int32Array, each = 1) => tape.hold(array) + 4 * first * each;
    tape.add("crossEntropy", {
      ...{ logits: logits.at, count: x.rows, columns: table.rows, choices },
      ...{ targets: own(targets, choices), probabilities: own(probabilities, choices) },
      ...{ weights: own(weights), losses: own(losses), best: own(best) },
    });
    if (gradient) tape.scatter(goBack(x, table, logits), rows, tape.holdRows(gradient), true);
  }
  await tape.run();
  const loss = losses.reduce((sum, each, i) => sum + each * weights[i], 0);
  return { loss, losses, best: best.map((column) => vocabulary?.[column] ?? column), gradient };
}
