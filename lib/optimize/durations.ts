// How many seconds the steps of a search take, from the host's speeds and the policy.
import {
  calibrationOperations,
  forwardOperations,
  ggufCalibrationOperations,
  OPERATIONS_PER_WEIGHT,
  pruningOperations,
  workSeconds,
} from "../compress/work.ts";
import type { HostProfile } from "../host/profile.ts";
import { sum } from "../math/stats.ts";
import { DEFAULT_TEXT_TOKENS } from "../measure/quality_text.ts";
import { parameterCount } from "../model/transformer.ts";
import { IMPORTANCE_TOKENS } from "../variant/stock.ts";
import type { Candidate } from "./candidates.ts";
import type { Forecaster } from "./forecaster.ts";
import type { ModelSource } from "./sources.ts";

export const RACE_LIMIT_S = 20;

const OPERATIONS_PER_LOGIT = 2800;
const START_S = 0.5;
const LOAD_BYTES_PER_S = 1e9;
/** What the generation check writes. */
const CHECK_TOKENS = 200;

export class Durations {
  constructor(private forecaster: Forecaster, private host: HostProfile) {}

  /** A whole run, with so many variants built besides the anchors and the stock file. */
  run(sources: readonly ModelSource[], anchors: readonly Candidate[], builds: number): number {
    const fixed = sum(
      anchors.map((anchor, at) => this.building(anchor, sources[at]) + this.trying(anchor)),
    );
    const [source] = sources;
    const usual = usualCandidate(source);
    const stock = !source.stock ? 0 : this.building(source.stock, source) +
      this.trying({ ...source.stock, engine: "llama.cpp" }) + this.trying(source.stock);
    const search = sum(sources.map((each) => this.calibrating(each))) +
      builds * (this.building(usual, source) + this.trying(usual));
    return fixed + stock + (builds ? search : 0) + this.racing([anchors[0], usual, usual, usual]);
  }

  /** What comes once for each model, before any of its candidates can be forecast. */
  calibrating({ compiler, ggufCompiler }: ModelSource): number {
    if ((compiler ?? ggufCompiler)?.method !== "calibrated") return 0;
    const tokens = this.forecaster.request.calibration_tokens;
    return this.#computing(
      compiler
        ? calibrationOperations(compiler.checkpoint.shape, tokens)
        : ggufCalibrationOperations(ggufCompiler!.source.parameters, tokens),
    );
  }

  building(
    { layout, recipe, bytes, predictedKl, stock }: Candidate,
    { compiler, ggufCompiler }: ModelSource,
  ): number {
    if (!compiler && !predictedKl) return 0;
    const weights = layout ? parameterCount(layout.shape) : 2 * bytes;
    const compensated = (compiler ?? ggufCompiler)?.method === "calibrated" && !stock;
    const work = !predictedKl ? "copied" : compensated ? "compensated" : "rounded";
    const repair = compiler && compensated && recipe.prune
      ? pruningOperations(compiler.checkpoint.shape, this.forecaster.request.calibration_tokens)
      : 0;
    const importance = !stock
      ? 0
      : layout
      ? forwardOperations(layout.shape, IMPORTANCE_TOKENS)
      : 4 * weights * IMPORTANCE_TOKENS;
    return this.#computing(weights * OPERATIONS_PER_WEIGHT[work] + repair + importance);
  }

  scoring(candidate: Candidate): number {
    const { max_tokens: tokens = DEFAULT_TEXT_TOKENS } = this.forecaster.request;
    const shape = candidate.layout?.shape;
    const prompt_tokens = Math.min(512, Math.ceil((shape?.contextTokens ?? Infinity) / 2));
    const workload = { prompt_tokens, output_tokens: 1, concurrency: 1 };
    const tokenS = this.forecaster.speeds(candidate, workload).first_token_ms / prompt_tokens /
      1000;
    // A prompt runs the head once, and scoring runs it for every token.
    const withHead = shape ? parameterCount(shape) / parameterCount(shape, "matrix") : 1;
    const logitsS = this.#computing(OPERATIONS_PER_LOGIT * (shape?.vocabSize ?? 0));
    return loading(candidate) + tokens * (withHead * tokenS + logitsS);
  }

  /** Scoring, the generation check and a short timing. */
  trying(candidate: Candidate): number {
    return this.scoring(candidate) + 2 * loading(candidate) + 2 * this.#round(candidate) +
      CHECK_TOKENS * this.forecaster.speeds(candidate).decode_ms_per_token / 1000;
  }

  racing(field: readonly Candidate[]): number {
    const turn = sum(field.map((each) => this.#round(each) + 0.08));
    return sum(field.map(loading)) + Math.max(3 * turn, Math.min(RACE_LIMIT_S, 12 * turn));
  }

  #round(candidate: Candidate): number {
    const { first_token_ms, decode_ms_per_token } = this.forecaster.speeds(candidate);
    const { output_tokens } = this.forecaster.request.workload;
    return (first_token_ms + output_tokens * decode_ms_per_token) / 1000;
  }

  #computing(operations: number): number {
    return workSeconds(operations, this.host);
  }
}

/** Stands for the variants that the search has yet to pick. */
export function usualCandidate({ stock, anchors }: ModelSource): Candidate {
  return { ...stock ?? anchors[0], stock: undefined };
}

function loading({ bytes }: Candidate): number {
  return START_S + bytes / LOAD_BYTES_PER_S;
}
