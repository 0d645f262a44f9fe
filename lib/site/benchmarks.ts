/** What the pages read from data/benchmarks/. The commands in tasks/bench/ write these, and more. */
import type { Host } from "../host/identity.ts";
import type { Workload } from "../measure/workload.ts";
import type { Options } from "../optimize/options.ts";
import type { Result } from "../optimize/result.ts";
import type { Target } from "../policy/cost_model.ts";

/** Another server against Lathe with a draft, over the requests that both answered. */
export interface SpeculationSide {
  name: string;
  requests: number;
  tokens_per_s: number;
  drafted_tokens_per_s: number;
  /** In tokens a second, and in requests a second: the answers may differ in length. */
  speedup: number;
  request_speedup: number;
  same_text: number;
}

export interface SpeculationResult {
  model: string;
  draft: string;
  threads: number;
  output_tokens: number;
  rows: {
    workload: string;
    clients: number;
    tokens_per_step: number;
    against: SpeculationSide[];
  }[];
}

export type Served = Record<"model" | "runtime" | "precision", string>;

/** As llama-perplexity gives them, against the F16 file. */
export type ScoredFile = Record<"bytes" | "kl" | "kl_standard_error" | "perplexity_ratio", number>;

export interface StockResult {
  rows: {
    name: string;
    text: string;
    scored_tokens: number;
    /** Of what `compile --max-size` made for the stock file's size. */
    precision: string;
    stock: ScoredFile;
    lathe: ScoredFile;
    kl_ratio: number;
  }[];
}

export interface LayersResult {
  shape: string;
  weights: "synthetic";
  rows: {
    layers: number;
    extrapolated: boolean;
    calibration_s: number;
    write_s: number;
    statistics_bytes: number;
    peak_memory_bytes: number | null;
  }[];
}

export interface MainJobResult {
  arguments: string[];
  /** Whether `LATHE_HOME` was empty, as on a new machine. */
  fresh: boolean;
  wall_s: number;
  repeat_wall_s: number;
  /** Of the command and its children together, sampled twice a second. Null off Linux. */
  peak_memory_bytes: number | null;
  /** With its paths cut to their last part. */
  result: Result;
  /** If a stock file was given. */
  rivals?: RivalsResult;
}

/** The choice beside a stock file, under `lathe serve` and, as the peer, on llama-server. */
export interface RivalsResult {
  stock: { name: string; bytes: number };
  /** The most of an answer. */
  output_tokens: number;
  rows: {
    name: string;
    chats: number;
    choice_tokens_per_s: number;
    stock_tokens_per_s: number;
    peer_tokens_per_s?: number;
    over_stock: number;
    /** Over the turns. */
    over_stock_range: [number, number];
    over_peer?: number;
  }[];
}

/** Of a command and its children. Off Linux, all but the wall time is zero. */
export interface RunCost {
  wall_minutes: number;
  cpu_minutes: number;
  peak_memory_bytes: number;
  /** The host's, over the run. Above its cores, others took some of the wall time. */
  mean_load: number;
}

/** On a task's test file, or on a seeded sample of it. */
export interface TestScore {
  rows: number;
  /** The share of answers that are the same text, or the same JSON, as the right one. */
  accuracy: number;
  accuracy_interval: number[];
  /** As `lathe evaluate` grades, which passes over case and the words around an answer. */
  graded_accuracy: number;
  /** If the answers have a confidence: its mean distance from the accuracy, in ten bins. */
  calibration_error?: number;
  /** Of the most confident share of the answers. */
  by_share_kept?: Record<"kept" | "threshold" | "accuracy", number>[];
}

export interface TaskStudent {
  id: string;
  name: string;
  kind: string;
  prune: number;
  bytes: number;
  parameters: number;
  chosen: boolean;
  on_frontier: boolean;
  /** As `optimize` measured them: on rows of the training file, and without HTTP. */
  held_out_accuracy: number;
  requests_per_s: number;
  test?: TestScore;
}

export interface TrainingRun extends RunCost {
  training_rows: number;
  /** What `optimize` said of its choice, from rows that it held out. */
  reported_accuracy: number;
  commonest_accuracy: number;
  students: TaskStudent[];
}

export interface TaskSpeed {
  clients: number;
  threads: number;
  mean_load: number;
  /** The choice, and then its rivals. */
  servers: {
    name: string;
    requests: number;
    requests_per_s: number;
    /** In each round. */
    rounds: number[];
  }[];
}

/** Each part is there once its stage has run. */
export interface TasksResult {
  tasks: {
    name: string;
    optimize?: TrainingRun;
    speed?: TaskSpeed;
    rival?: TestScore & { model: string; shown_examples: number };
  }[];
  teacher?: TestScore & { task: string; model: string; unlabelled_rows: number };
  /** It learnt from the teacher's answers, which were kept, and is scored on the same true labels. */
  student?: TestScore & {
    optimize: TrainingRun;
    /** The teacher's accuracy less the student's. */
    loss_interval: number[];
  };
  adapter?: RunCost & { task: string; model: string; rows: number; tokens: number };
}

export interface FleetResult {
  coordination?: Coordination;
  /** What was asked of `optimize --fleet`, and its result under each CPU mask. */
  options?: Options;
  results?: Result[];
}

export interface PeerRow {
  test: string;
  contender: string;
  setting: string | null;
  tokens_per_s: number;
  tokens_per_s_range: number[];
  /** The weight and cache bytes that it must read a second, over the host's bandwidth. */
  bandwidth_share: number;
  /** The median over rounds of Lathe's speed over this one's, and its extremes. */
  ratio: number;
  ratio_range: number[];
}

/** One vector path's steps. A ratio is to a step of one token with all its logits. */
export interface StepCosts {
  vector_path: string;
  step_ms: number;
  four_token_ratio: number;
  eight_token_ratio: number;
  /** With the head in two stages, and how many of so many best tokens that changed. */
  greedy_ratio: number;
  greedy_tokens: number;
  greedy_changes: number;
}

export interface EngineResult {
  vector_path: string;
  files: {
    /** The file's name. */
    model: string;
    rounds: number;
    output_tokens: number;
    bytes: number;
    /** The best of one profile a round. */
    bandwidth_gb_per_s: number;
    /** Each peer that could not run, with the reason. */
    missing: Record<string, string>;
    /** From the start of each server until it was ready: the median of three. */
    start_s: Record<string, number>;
    /** Resident in each of Lathe's processes after eight clients, and the cache that those need. */
    memory_bytes: { server: number; engine: number; cache: number };
    /** The time of a step of 4 tokens, over that of a step of one. */
    four_token_step_ratio: number;
    steps: StepCosts[];
    rows: PeerRow[];
  }[];
}

export interface AgreementResult {
  rows: {
    name: string;
    types: string[];
    tokens: number;
    lathe: number;
    llama_cpp: number;
    difference: number;
  }[];
}

export interface ServingResult {
  slots: number;
  rounds: number;
  rows: (Served & {
    start_s: number;
    overhead: Record<"step_ms" | `${"outside_step" | "schema_adds"}_ms_per_token`, number>;
    preemption: {
      prompt_tokens: number;
      idle_first_token_ms: number;
      busy_first_token_ms: number;
      busy_first_token_p95_ms: number;
      ratio: number;
    }[];
    speculation: { workload: string; speedup: number; same_output_rounds: number | null }[];
  })[];
}

export interface Tally {
  enforced: number;
  refused: number;
  wrong: number;
}

export interface SchemasResult extends Tally {
  schemas: number;
  refusals_by_keyword: Record<string, number>;
}

export interface SchemaSet extends Record<"schemas" | "accepted" | "outputs" | "invalid", number> {
  name: string;
  valid_instances: number;
  /** Of those, the ones that a prompt which holds them lets the model write, keys in some order. */
  written: number;
  /** The same under any prompt. */
  written_unprompted: number;
  /** As `written`, with the keys in the given order. */
  written_as_given: number;
  invalid_instances: number;
  invalid_allowed: number;
  /** Ajv could compile it, and at least one random output came to an end. */
  checked: number;
}

export interface RealSchemasResult {
  seed: number;
  skip: number;
  sets: SchemaSet[];
  refusals: Record<string, number>;
  faults: string[];
}

export type Waits = Record<"polls" | "failed" | `${"p50" | "p95" | "p99" | "max"}_ms`, number>;

export interface IsolationResult {
  runs: (Served & Record<"seconds" | "threads", number> & {
    /** The first has no load. */
    rows: (Record<"health" | "one_token", Waits> & {
      load: string;
      /** The statuses that the load's own requests got. */
      outcome: string;
      /** The one-token request's median wait, over that with no load. */
      ratio: number;
      /** The peak of all the server's processes, over what they held before. */
      added_bytes: number;
    })[];
  })[];
}

export interface SoakOptions {
  clients: number;
  requests: number;
  threads: number;
}

export interface SoakResult extends SoakOptions {
  rows: (Served & Record<"completed" | "aborted" | "refused" | "server_errors" | "lost", number> & {
    seconds: number;
    preemptions: number;
    health: { p99_ms: number };
    memory_growth: number;
  })[];
}

export interface Coordination extends Record<"one_worker" | "queue" | "sweep", FleetRun> {
  workers: number;
  resident_bytes: Record<"jobs" | "coordinator" | "server" | "workers", number>[];
}

interface FleetRun extends Record<"jobs" | "missing" | "twice" | "wall_ms_per_job", number> {
  cpu_ms_per_job: { all: number };
}

type Errors = Record<"median_error" | "p90_error", number>;

export interface PolicyScores extends Errors {
  rows: number;
  coverage: number;
  /** How far the interval's farther end typically lies from the prediction. */
  median_reach: number;
  without_forest: Errors;
  formula: Errors;
  repeat_noise?: Errors & { pairs: number };
}

export interface PolicyTest extends Record<Target, PolicyScores>, Pick<Host, "cpu" | "threads"> {
  name: string;
  engine: string;
  shapes: number;
}

export interface PolicyResult {
  tests: PolicyTest[];
  training: { cpu: string; rows: number; training_s: number; tenfold_training_s: number };
  /** Of the first test on held-out shapes. Each target is `[measured, predicted]`. */
  points: (Omit<Served, "runtime"> & Workload & Record<Target, number[]>)[];
}

interface GpuScores extends Record<"rows" | "median_error" | "mean_error", number> {
  interval_coverage: number | null;
}

export interface PlannerResult extends Record<"held_out_gpu" | "baseline", GpuScores> {
  held_out_round: GpuScores & { round: string };
  by_gpu: (GpuScores & { gpu_id: string })[];
  predictions: (Record<"gpu_id" | "model" | "scenario" | "round", string> & {
    measured_tokens_per_s: number[];
    predicted_tokens_per_s: number;
  })[];
}
