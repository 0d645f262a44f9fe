// How much the loss would change, to first order, without each layer, head and MLP channel.
import { indices, type Matrix, matrix } from "../../math/matrix.ts";
import type { Architecture } from "./architecture.ts";
import type { Batch } from "./batch.ts";
import type { Context } from "./sublayer.ts";
import type { Tape } from "./tape.ts";
import type { LayerImportance } from "./types.ts";

/** Adds the magnitude of each row's sum over each run of `width` columns, in all of `parts`. */
function addMagnitudes(totals: Float64Array, parts: Matrix[]): void {
  const [{ rows, columns }] = parts;
  const width = columns / totals.length;
  for (let run = 0; run < rows * totals.length; run++) {
    let sum = 0;
    for (const { values } of parts) {
      for (let at = run * width; at < (run + 1) * width; at++) sum += values[at];
    }
    totals[run % totals.length] += Math.abs(sum);
  }
}

export class Importance {
  #totals: Record<keyof LayerImportance, Float64Array>[];
  /** By sublayer: activation times gradient, summed over each sequence. */
  #sums = new Map<number, Partial<Record<"hidden" | "update", Matrix>>>();

  constructor(private tape: Tape, { sublayers, tensors }: Architecture) {
    this.#totals = indices(0, sublayers.length / 2).map((layer) => {
      const [{ mixer }, { output }] = sublayers.slice(2 * layer);
      return {
        ...{ layer: new Float64Array(1), attention: new Float64Array(1), mlp: new Float64Array(1) },
        heads: new Float64Array("heads" in mixer ? mixer.heads : 0),
        channels: new Float64Array(tensors.get(`${output}.weight`)!.columns),
      };
    });
  }

  observer(sublayer: number, { ownStarts }: Batch): Context["observe"] {
    return (part, x, gradient) => {
      const sums = matrix(ownStarts.length - 1, x.columns);
      this.tape.add("sums", {
        ...{ x: x.at, times: gradient.at, starts: this.tape.hold(ownStarts) },
        ...{ out: this.tape.hold(sums.values), count: sums.rows, columns: sums.columns },
      });
      this.#sums.set(sublayer, { ...this.#sums.get(sublayer), [part]: sums });
    };
  }

  /** Adds what was observed, once the tape has run. */
  collect(): void {
    this.#totals.forEach((totals, layer) => {
      const [attention, mlp] = [this.#sums.get(2 * layer), this.#sums.get(2 * layer + 1)];
      if (!attention || !mlp) return;
      addMagnitudes(totals.layer, [attention.update!, mlp.update!]);
      addMagnitudes(totals.attention, [attention.update!]);
      addMagnitudes(totals.mlp, [mlp.update!]);
      addMagnitudes(totals.heads, [attention.hidden!]);
      addMagnitudes(totals.channels, [mlp.hidden!]);
    });
    this.#sums.clear();
  }

  take(): LayerImportance[] {
    const taken = structuredClone(this.#totals)
      .map(({ layer: [layer], attention: [attention], mlp: [mlp], heads, channels }) => (
        { layer, attention, mlp, heads, channels }
      ));
    for (const totals of this.state()) totals.fill(0);
    return taken;
  }

  state(): Float64Array[] {
    return this.#totals.flatMap((totals) => Object.values(totals));
  }
}
