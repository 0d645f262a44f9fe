// Half of a layer, forward and back.
import { mixBits } from "../../base/random.ts";
import type { SublayerLayout } from "./architecture.ts";
import type { Rows } from "./arena.ts";
import type { Batch } from "./batch.ts";
import { activate, attend, type Dropout } from "./mixers.ts";
import { Linear, Norm, packInput } from "./modules.ts";
import type { Tape } from "./tape.ts";
import type { Weights } from "./weights.ts";

export interface Context {
  batch: Batch;
  goesBack: boolean;
  dropout: Dropout;
  /** Is shown activations and their gradients, on the way back. */
  observe?: (part: "hidden" | "update", x: Rows, gradient: Rows) => void;
}

/** Moves a gradient from after the sublayer to before it, in place. The lowest need not finish. */
export type SublayerBack = (gradient: Rows, isLowest: boolean) => void;

export class Sublayer {
  #inputs: Linear[];
  #output: Linear;
  #norms: Partial<Record<"norm" | "postNorm" | "sumNorm", Norm>>;
  #headNorms: Norm[];

  constructor(
    private tape: Tape,
    weights: Weights,
    private layout: SublayerLayout,
    epsilon: number,
  ) {
    const named = (name?: string) => name ? new Norm(tape, weights, name, epsilon) : undefined;
    const [norm, postNorm, sumNorm] = [layout.norm, layout.postNorm, layout.sumNorm].map(named);
    this.#norms = { norm, postNorm, sumNorm };
    this.#headNorms = layout.headNorms.map((name) => named(name)!);
    this.#inputs = layout.inputs.map((name) => Linear.named(tape, weights, name));
    this.#output = Linear.named(tape, weights, layout.output);
  }

  /** Moves `x` past the sublayer, in place. */
  forward(x: Rows, { batch, goesBack, dropout, observe }: Context): SublayerBack {
    const [{ tape, layout: { mixer } }, { norm, postNorm, sumNorm }] = [this, this.#norms];
    const { temporary, saved } = tape;
    const learns = goesBack && this.#output.learns;
    const observed = observe ? saved : temporary;
    temporary.reset();

    const normed = norm ? temporary.like(x) : x;
    const backNorm = norm?.forward(x, normed);
    const input = packInput(tape, normed, learns);
    const widened = this.#inputs.map(({ outputs }) =>
      (mixer.kind === "mlp" ? temporary : saved).rows(x.rows, outputs)
    );
    const backInputs = this.#inputs.map((linear, i) => linear.forward(input, { out: widened[i] }));
    const backHeads = this.#headNorms.map((norm, i) => norm.forward(widened[i]));

    const hidden = mixer.kind === "mlp" && !observe ? widened[0] : observed.like(widened[0]);
    const inAttention = { ...dropout, dropoutSeed: mixBits(~dropout.dropoutSeed) };
    const backMixer = mixer.kind === "mlp"
      ? activate(tape, mixer, widened, hidden, goesBack)
      : attend(tape, mixer, widened, hidden, batch, inAttention);

    const adds = !postNorm && !dropout.dropoutShare && !observe;
    const update = adds ? x : observed.like(x);
    const backOutput = this.#output.forward(packInput(tape, hidden, learns), { out: update, adds });
    const backPost = postNorm?.forward(update);
    if (!adds) tape.combine(update, x, { adds: true, ...dropout });
    const backSum = sumNorm?.forward(x);

    return (gradient, isLowest) => {
      temporary.reset();
      backSum?.(gradient, { out: gradient });
      const ofUpdate = adds ? gradient : tape.combine(gradient, temporary.like(x), dropout);
      observe?.("update", update, ofUpdate);
      backPost?.(ofUpdate, { out: ofUpdate });
      const ofHidden = temporary.like(hidden);
      backOutput(ofUpdate, { out: ofHidden });
      observe?.("hidden", hidden, ofHidden);
      const ofWidened = backMixer(ofHidden);
      backHeads.forEach((back, i) => back(ofWidened[i], { out: ofWidened[i] }));
      const ofNormed = norm ? temporary.like(x) : isLowest ? undefined : gradient;
      backInputs.forEach((back, i) =>
        back(ofWidened[i], ofNormed && { out: ofNormed, adds: !norm || i > 0 })
      );
      backNorm?.(ofNormed!, { out: gradient, adds: true });
    };
  }
}
