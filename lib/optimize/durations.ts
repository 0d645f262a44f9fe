// How many seconds the steps of a search take, from the host's speeds and the policy.
import { IMPORTANCE_TOKENS } from "../compress/method.ts";
import {
  calibrationOperations,
  ggufCalibrationOperations,
  OPERATIONS_PER_WEIGHT,
  pruningOperations,
  workSeconds,
} from "../compress/work.ts";
import type { HostProfile } from "../host/profile.ts";
import { sum } from "../math/stats.ts";
import { DEFAULT_TEXT_TOKENS } from "../measure/quality_text.ts";
import { parameterCount } from "../model/transformer.ts";
import { STOCK_METHOD } from "../variant/stock.ts";
import type { Candidate } from "./candidates.ts";
import type { Forecaster } from "./forecaster.ts";
import type { ModelSource } from "./sources.ts";

export const RACE_LIMIT_S = 20;

const OPERATIONS_PER_LOGIT = 2800;
const START_S = 0.5;
const LOAD_BYTES_PER_S = 1e9;
/** The generation check, whose texts are written together, takes about as long as so many steps. */
const CHECK_STEPS = 80;
/** The chats of the stock file, and of a finalist without a draft and with one. */
const CHAT_STEPS = 3 * 7 * 48;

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
      this.trying(source.stock);
    const search = sum(sources.map((each) => this.calibrating(each))) +
      builds * (this.building(usual, source) + this.trying(usual));
    const race = this.racing([usual, usual, { ...usual, engine: "llama.cpp" }]);
    return fixed + stock + (builds ? search + this.chatting(usual) : 0) + race;
  }

  /** What comes once for each model, before any of its candidates can be forecast. */
  calibrating({ compiler }: ModelSource): number {
    if (compiler?.method !== "calibrated") return 0;
    const { source: { shape, parameters }, calibrationTokens: tokens } = compiler;
    return this.#computing(
      shape ? calibrationOperations(shape, tokens) : ggufCalibrationOperations(parameters, tokens),
    );
  }

  building({ layout, recipe, predictedKl }: Candidate, { compiler }: ModelSource): number {
    const shape = compiler?.source.shape;
    if (!compiler || (!shape && !predictedKl)) return 0;
    const weights = layout ? parameterCount(layout.shape) : compiler.source.parameters;
    const method = recipe.method ?? compiler.method;
    const work = !predictedKl
      ? "copied"
      : method === "calibrated"
      ? "compensated"
      : method === STOCK_METHOD && shape
      ? "copied"
      : "rounded";
    const before = method === STOCK_METHOD
      ? (shape ? 2 : 4) * weights * IMPORTANCE_TOKENS
      : shape && work === "compensated" && recipe.prune
      ? pruningOperations(shape, compiler.calibrationTokens)
      : 0;
    return this.#computing(weights * OPERATIONS_PER_WEIGHT[work] + before);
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
    return this.scoring(candidate) + 2 * loading(candidate) + 2 * this.round(candidate) +
      CHECK_STEPS * this.forecaster.speeds(candidate).decode_ms_per_token / 1000;
  }

  racing(field: readonly Candidate[]): number {
    const turn = sum(field.map((each) => this.round(each) + 0.08));
    return sum(field.map(loading)) + Math.max(3 * turn, Math.min(RACE_LIMIT_S, 12 * turn));
  }

  chatting(candidate: Candidate): number {
    const stepS = this.forecaster.speeds(candidate).decode_ms_per_token / 1000;
    return 2 * loading(candidate) + CHAT_STEPS * stepS;
  }

  round(candidate: Candidate): number {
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
  const usual = stock ?? anchors[0];
  return { ...usual, recipe: { ...usual.recipe, method: undefined } };
}

function loading({ bytes }: Candidate): number {
  return START_S + bytes / LOAD_BYTES_PER_S;
}
