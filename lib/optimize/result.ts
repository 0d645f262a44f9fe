import type { Generations } from "../measure/generation.ts";
import type { Recipe, Variant } from "../variant/variant.ts";
import type { HostProfile } from "../host/profile.ts";
import type { Drift } from "../measure/drift.ts";
import type { Quality } from "../measure/quality.ts";
import type { Measured } from "../measure/rows.ts";
import type { ChatTiming, SpeculationTiming } from "../measure/speculation.ts";
import type { TaskFigures, TaskScore } from "../measure/task_score.ts";
import type { FullSettings } from "../runtimes/engine.ts";
import type { Workload } from "../measure/workload.ts";
import type { Prediction, Provenance } from "../policy/predictor.ts";
import type { Replayed } from "./traffic.ts";

export const RESULT_FORMAT = 1;

export const OBJECTIVES = ["speed", "oes", "memory", "quality"] as const;
export type Objective = typeof OBJECTIVES[number];

/** An absent limit does not bind. Losses are shares: 0.05 is 5%. */
export interface Limits {
  max_latency_ms?: number;
  max_first_token_ms?: number;
  max_memory_bytes?: number;
  max_quality_loss?: number;
  max_kl?: number;
  max_accuracy_loss?: number;
  max_p95_ms?: number;
}

export interface Budget {
  objective: Objective;
  limits: Limits;
}

/** What a variant wrote from the same prompts and seeds as the baseline. */
interface GenerationCheck extends Omit<Generations, "finite"> {
  /** Why it may not be handed over, or null if it may. */
  fault: string | null;
}

/** How many requests a server takes at once and how long, and the memory that it then needs. */
export interface Capacity {
  slots: number;
  /** For each slot. */
  context_tokens: number;
  /** Of all the server's processes, with every slot's context full. */
  memory_bytes: number;
  basis: "measured" | "predicted";
}

/** A variant with its settings, and all that is known of it. */
export interface Outcome extends Recipe {
  /** Null if it has not been built. */
  path: string | null;
  model: string;
  /** These two are absent from what the first release stored. */
  method?: string;
  engine?: string;
  threads: number;
  settings: FullSettings;
  bytes: number;
  /** Null for a GGUF file of an architecture that the policy does not know. */
  predicted: (Prediction & { quality_loss: number }) | null;
  /** Null only in a recommendation, for a variant that was never measured on this host. */
  measured:
    | (Measured & Quality & Partial<TaskFigures> & {
      oes: number;
      /** Set if the loss was scored on a longer text than the other figures of quality. */
      quality_loss_tokens?: number;
    })
    | null;
  check: GenerationCheck | null;
  /** What a limit on memory is held against. Absent from what the first two releases stored. */
  capacity?: Capacity;
  /** For a finalist and the stock file: how a server decodes chats with it, without a draft. */
  chat?: ChatTiming;
  /** How it served the requests of `--requests`. */
  replay?: Replayed;
  /** The room that its times had to leave under a limit. Absent: none. */
  drift?: Drift;
  /** The limits that it does not clearly meet. */
  misses: (keyof Limits)[];
}

/** A smaller model that guesses ahead for a choice. */
export interface ChosenDraft
  extends Recipe, SpeculationTiming, Pick<Variant, "drafts_for" | "trained"> {
  path: string;
  model: string;
  bytes: number;
  /** Present if it guesses only among the first so many tokens. */
  head_tokens?: number;
}

/** How many times as fast the choice decodes, with its draft, as the stock file. */
export interface Gain {
  over_stock: number;
  /** Absent if the stock file was not timed on llama.cpp. */
  over_peer?: number;
  /** `steps` are those of the workload, with no guessing ahead on either side. */
  basis: "chats" | "steps";
}

export interface Infeasibility {
  message: string;
  /** Null if the limits were met, but by nothing that passed the generation check. */
  limit: keyof Limits | null;
  requested: number | null;
  /** The tightest value of that limit that a variant meets. */
  nearest: number | null;
}

/** What `optimize` answers and stores. Exactly one of `choice` and `infeasibility` is null. */
export interface Result extends Budget {
  format: typeof RESULT_FORMAT;
  /** The chosen variant, or null if none meets the limits. */
  choice: Outcome | null;
  /** With no choice: a `message`, and the `nearest` limit that can be met. */
  infeasibility: Infeasibility | null;
  /** The model that guesses ahead for the choice, whose own figures are without it. */
  draft?: ChosenDraft;
  /** With `--prompts` or `--examples`: the choice's scores, with the keys of `evaluate`. */
  task?: TaskScore;
  /** The model before compression. */
  baseline: Outcome;
  // The first releases stored it on llama.cpp.
  /** The stock file on its fastest engine here, or null if none can be made. */
  stock?: Outcome | null;
  /** The same file on llama.cpp. Unless it is among `variants`, its quality is that of `stock`. */
  peer?: Outcome | null;
  /** How many times as fast the choice is: `over_stock` and `over_peer`. */
  gain?: Gain;
  /** All that were measured, fastest first. */
  variants: Outcome[];
  /** Those that no other beats on latency, memory and loss at once. */
  frontier: Outcome[];
  /** How many were predicted, to find the few that were built. */
  candidates: number;
  /** In sentences: the gain, why the choice won, and what came near it. */
  reasons: string[];
  /** What to beware of. */
  warnings: string[];
  // Null in a recommendation.
  /** The path of the HTML page. */
  report: string | null;
  workload: Workload;
  host: HostProfile;
  provenance: Provenance;
  time: string;
}
