// What lies between a sublayer's matrices: attention, or an MLP's activation.
import { indices } from "../../math/matrix.ts";
import { type Rope, ropeTables } from "../../model/rope.ts";
import type { AttentionMixer, MlpMixer } from "./architecture.ts";
import type { Rows } from "./arena.ts";
import type { Batch } from "./batch.ts";
import { ACTIVATIONS } from "./kernels.ts";
import type { Tape } from "./tape.ts";

export interface Dropout {
  dropoutShare: number;
  dropoutSeed: number;
}

/** From the gradient of the output, which it may overwrite, to those of the inputs. */
export type MixerBack = (gradient: Rows) => Rows[];

/** Of `[up]` or `[gate, up]`. */
export function activate(
  tape: Tape,
  { activation }: MlpMixer,
  inputs: Rows[],
  out: Rows,
  goesBack: boolean,
): MixerBack {
  const slopes = goesBack ? inputs.map((x) => tape.saved.like(x)) : [];
  tape.add("activate", {
    ...{ x: inputs[0].at, up: inputs[1]?.at ?? 0, out: out.at, count: out.rows * out.columns },
    ...{ slopes: slopes[0]?.at ?? 0, upSlopes: slopes[1]?.at ?? 0 },
    activation: ACTIVATIONS[activation],
  });
  return (gradient) => slopes.map((slope) => tape.combine(gradient, slope, { times: slope.at }));
}

const latestTables = new WeakMap<Rope, { key: string } & ReturnType<typeof ropeTables>>();

function tablesOf(rope: Rope, headWidth: number, longest: number) {
  const length = 2 ** Math.ceil(Math.log2(longest));
  const key = `${[headWidth, length, longest > (rope.long?.aboveTokens ?? Infinity)]}`;
  if (latestTables.get(rope)?.key !== key) {
    latestTables.set(rope, { key, ...ropeTables(rope, headWidth, indices(0, length), longest) });
  }
  const { cos, sin } = latestTables.get(rope)!;
  return { cos, sin, pairs: cos.length / length };
}

/** The inputs must last until the way back. Queries and keys are rotated in place. */
export function attend(
  tape: Tape,
  { heads, kvHeads, headWidth: width, scale, windowTokens = 0, rope }: AttentionMixer,
  [q, k, v]: Rows[],
  out: Rows,
  batch: Batch,
  dropout: Dropout,
): MixerBack {
  function rotate(all: Rows[], sign: number): void {
    if (!rope) return;
    const { cos, sin, pairs } = tablesOf(rope, width, batch.longest);
    const [cosines, sines, positions] = [cos, sin, batch.positions].map((x) => tape.hold(x));
    for (const { at: x, rows: count, columns } of all) {
      const heads = columns / width;
      tape.add("rotate", { x, positions, cosines, sines, count, heads, width, pairs, sign });
    }
  }
  const fields = () => ({
    ...{ q: q.at, k: k.at, v: v.at, heads, kvHeads, width, windowTokens, scale, ...dropout },
    ...{ rows: tape.hold(batch.rows), starts: tape.hold(batch.starts) },
    ...{ ownStarts: tape.hold(batch.ownStarts), count: batch.starts.length - 1 },
    longest: batch.longest,
  });
  rotate([q, k], 1);
  tape.add("attend", { ...fields(), out: out.at });
  return (gradient) => {
    const byToken = [k, v].map(({ columns }) => tape.temporary.rows(batch.rows.length, columns));
    const [kOut, vOut] = byToken.map(({ at }) => at);
    tape.add("attend", { ...fields(), gradient: gradient.at, out: gradient.at, kOut, vOut });
    const [ofK, ofV] = byToken.map((x) =>
      x.rows === k.rows ? x : tape.scatter(x, batch.rows, tape.temporary.like(k))
    );
    rotate([gradient, ofK], -1);
    return [gradient, ofK, ofV];
  };
}
