import { Counter, Gauge, Histogram, Registry } from "prom-client";
import type { CountName, Report } from "../generate/protocol.ts";
import { DispatchStats } from "./dispatch.ts";
import type { ModelPool } from "./pool/pool.ts";
import type { RequestOutcome, ServedModel } from "./pool/served_model.ts";

const BUCKETS_S = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30];
const REQUEST_BUCKETS_S = [...BUCKETS_S.slice(3), 60, 120, 300, 600];
const OUTCOMES: RequestOutcome[] = ["completed", "cached", "cancelled", "refused", "failed"];
const COUNTS: Record<CountName, string> = {
  prompt_tokens: "Prompt tokens of the choices that started",
  cached_tokens: "Prompt tokens that a cached prefix spared",
  generated_tokens: "Tokens generated",
  drafted_tokens: "Tokens guessed ahead by speculation",
  accepted_draft_tokens: "Guessed tokens that proved right",
  decode_steps: "Steps with no prompt in them, counted once for each completion",
  decode_tokens: "Tokens that those steps gave",
  decode_seconds: "The time of those steps and their drafts, counted once for each completion",
  decode_plain_seconds: "The estimated time of those tokens without speculation",
  preemptions: "Times that a job lost its slot",
};

/** Kept in the server's process, so that reading them never waits for an engine. */
export class Metrics {
  readonly registry = new Registry();
  dispatch = new DispatchStats();

  constructor(pool: ModelPool) {
    const about = (name: string, help: string, ...labels: string[]) => (
      { name: `lathe_${name}`, help, labelNames: ["model", ...labels], registers: [this.registry] }
    );
    const counter = (name: string, help: string, ...labels: string[]) =>
      new Counter(about(`${name}_total`, help, ...labels));
    const histogram = (name: string, help: string, ...labels: string[]) =>
      new Histogram({ ...about(`${name}_seconds`, help, ...labels), buckets: BUCKETS_S });
    const gauge = (name: string, help: string, read: (model: ServedModel) => number) =>
      new Gauge({
        ...about(name, help),
        collect() {
          this.reset();
          for (const { model } of pool.loaded) this.set({ model: model.options.name }, read(model));
        },
      });

    gauge("queue_depth", "Choices that wait for a slot", ({ load }) => load.waiting);
    gauge("slots_busy", "Choices that hold a slot", ({ load }) => load.running);
    gauge("slots", "Choices that can run at once", ({ options }) => options.slots);
    gauge("memory_reserved_bytes", "What --on-demand sets aside", (model) => model.memoryBytes);
    const loads = counter("loads", "Times that the model was loaded on demand");
    pool.on("load", ({ options }) => loads.inc({ model: options.name }));
    const requests = counter("requests", "Generation requests, by how they ended", "outcome");
    const cacheHits = counter("cache_hits", "Requests answered from the response cache");
    const restarts = counter("engine_restarts", "Times that the engine crashed");
    const counts = Object.entries(COUNTS).map(([name, help]) =>
      [name as CountName, counter(name, help)] as const
    );
    const totals = new Map<string, Report["counts"]>();
    const ratio = (name: string, help: string, over: CountName, under: CountName) =>
      gauge(name, `${help}, since the start`, (model) => {
        const counts = totals.get(model.options.name)!;
        return (counts[over] ?? 0) / (counts[under] ?? Infinity);
      });
    ratio(
      "tokens_per_step",
      "Tokens that a step gave a completion",
      "decode_tokens",
      "decode_steps",
    );
    ratio("tokens_per_second", "A completion's speed", "decode_tokens", "decode_seconds");
    ratio(
      "plain_tokens_per_second",
      "Its estimated speed without speculation",
      "decode_tokens",
      "decode_plain_seconds",
    );
    const firstToken = histogram("first_token", "From arrival to the first token");
    const interToken = histogram("inter_token", "From one token of a choice to its next");
    const steps = histogram("dispatch", "The time of a forward pass", "device");
    const wholeRequest = new Histogram({
      ...about("request_seconds", "From arrival to the end of an answer that was completed"),
      buckets: REQUEST_BUCKETS_S,
    });

    pool.watch((served) => {
      const model = served.options.name;
      if (!totals.has(model)) {
        totals.set(model, {});
        for (const each of [firstToken, interToken, wholeRequest]) each.zero({ model });
      }
      const total = totals.get(model)!;
      for (const outcome of OUTCOMES) requests.inc({ model, outcome }, 0);
      for (const each of [cacheHits, restarts, ...counts.map(([, c]) => c)]) each.inc({ model }, 0);
      served.on("crash", () => restarts.inc({ model }));
      served.on("outcome", (outcome, ms) => {
        requests.inc({ model, outcome });
        if (outcome === "completed") wholeRequest.observe({ model }, ms / 1000);
        if (outcome === "cached") cacheHits.inc({ model });
      });
      served.on("report", (report, { gpuShare }) => {
        for (const { ms } of report.steps) {
          this.dispatch.add(ms, gpuShare);
          steps.observe({ model, device: gpuShare > 0 ? "gpu" : "cpu" }, ms / 1000);
        }
        for (const ms of report.firstTokenMs) firstToken.observe({ model }, ms / 1000);
        for (const ms of report.interTokenMs) interToken.observe({ model }, ms / 1000);
        for (const [name, each] of counts) {
          if (!report.counts[name]) continue;
          each.inc({ model }, report.counts[name]);
          total[name] = (total[name] ?? 0) + report.counts[name];
        }
      });
    });
  }
}

/** Adds up the samples of `GET /metrics` whose lines begin with this pattern, less `lathe_`. */
export function sumSamples(text: string, pattern: string): number {
  const lines = text.split("\n").filter((line) => new RegExp(`^lathe_${pattern}[{"]`).test(line));
  if (!lines.length) throw new Error(`There is no metric ${pattern}`);
  return lines.reduce((sum, line) => sum + Number(line.split(" ").at(-1)), 0);
}
