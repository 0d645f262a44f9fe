import { z } from "zod";
import { RequestChannel } from "../base/channel.ts";
import { InputError, LimitError } from "../base/errors.ts";
import { NAME, option, optionsIn, parseOptions, toggle, wholeNumber } from "../base/options.ts";
import { note, warn } from "../base/progress.ts";
import {
  givenSettings,
  GPU_OPTIONS,
  POOL_OPTIONS,
  SETTING_OPTIONS,
  WORKLOAD_OPTIONS,
} from "../measure/run_options.ts";
import { lastModels } from "../optimize/choice.ts";
import { BUDGET_OPTIONS, OPTIONS, type Options } from "../optimize/options.ts";
import type { Result } from "../optimize/result.ts";
import { DEFAULT_SLOTS } from "../optimize/serving.ts";
import { CHOICE, findTarget, type Target, targetOf } from "../optimize/target.ts";
import type { Log } from "../server/app.ts";
import { DEFAULT_MAX_QUEUE, MAX_SLOTS } from "../server/limits.ts";
import type { ServeOptions, Server } from "../server/serve.ts";

const IDLE_MINUTES = 5;
const TEXTS = z.union([z.string(), z.array(z.string())], "It must be a text, or a list of them");

export const SERVE = z.strictObject({
  targets: z.array(NAME).optional(),
  embedder: option(NAME, "<target>", "an embedding model to serve beside them"),
  name: option(TEXTS, "<name>", "what clients call a model; repeat it for each in order"),
  on_demand: toggle("load any local model when a request names it, within --max-memory"),
  idle_minutes: option(
    z.number("It must be a number of minutes, 0 or more").min(0),
    "<n>",
    `with --on-demand: unload a model after so long unused (default: ${IDLE_MINUTES})`,
  ),
  host: option(NAME, "<address>", "where to listen").default("127.0.0.1"),
  port: option(wholeNumber(0, 65535), "<n>", "0 takes any free port").default(8000),
  api_key: option(
    TEXTS,
    "<key>",
    "guards every route but /health; repeat it to give clients their own",
    {
      env: "LATHE_API_KEY",
    },
  ),
  allow_unauthenticated: toggle("listen beyond this machine without a key"),
  allow_host: option(TEXTS, "<name>", "also answer to this Host; may be repeated"),
  cors_origin: option(TEXTS, "<origin>", "let this origin's pages call; may be repeated"),
  slots: option(wholeNumber(1, MAX_SLOTS), "<n>", `requests at once (default: ${DEFAULT_SLOTS})`),
  max_queue: option(wholeNumber(0), "<n>", "requests that may wait").default(DEFAULT_MAX_QUEUE),
  draft: option(NAME, "<target>", "a smaller model with the same tokenizer, to guess ahead"),
  speculation: toggle("never guess tokens ahead").default(true),
  adapt: toggle("change threads or variant when the budget no longer holds"),
  drain_s: option(wholeNumber(0), "<n>", "how long requests may finish on closing").default(30),
  model: toggle("serve only the policy and planner routes").default(true),
  ...SETTING_OPTIONS,
  ...POOL_OPTIONS,
  ...GPU_OPTIONS,
  ...BUDGET_OPTIONS,
  ...WORKLOAD_OPTIONS,
  text: option(NAME, "<file>", "with a budget: judge quality on this text"),
});

export type ServeJobOptions = z.input<typeof SERVE>;
type Checked = z.output<typeof SERVE>;

/** Serves the targets, or what a budget chooses among them, or else the last choice. */
export async function serve(given: ServeJobOptions = {}, log?: Log): Promise<Server> {
  const options = parseOptions(SERVE, given);
  const { on_demand, max_memory, idle_minutes = IDLE_MINUTES } = options;
  const hasBudget = Object.keys(optionsIn(BUDGET_OPTIONS, options))
    .some((name) => !on_demand || name !== "max_memory");
  checkTogether(options, hasBudget);
  const { targets = [], concurrency } = options;
  const list = (texts?: string | string[]) => texts === undefined ? undefined : [texts].flat();
  const own: ServeOptions = {
    embedder: options.embedder,
    names: list(options.name),
    host: options.host,
    port: options.port,
    apiKey: list(options.api_key)?.flatMap((keys) => keys.trim().split(/\s*\n\s*/)),
    allowUnauthenticated: options.allow_unauthenticated,
    allowedHosts: list(options.allow_host),
    corsOrigins: list(options.cors_origin),
    slots: options.slots,
    concurrency,
    maxQueue: options.max_queue,
    settings: givenSettings(options),
    speculate: options.speculation,
    // Under a budget, the search compresses the draft.
    draft: hasBudget ? undefined : options.draft,
    adapt: options.adapt,
    onDemand: on_demand ? { maxMemoryBytes: max_memory, idleMs: 60_000 * idle_minutes } : undefined,
    log,
  };
  const { checkExposure, serve } = await import("../server/serve.ts");
  checkExposure(own);
  const found: Target[] = [];
  if (hasBudget) found.push(targetOf(await search(given, options)));
  else if (options.model) {
    for (const name of targets.length || on_demand ? targets : [CHOICE]) {
      found.push(await withLimitHeld(await findTarget(name)));
    }
  }
  const server = await serve({ ...own, targets: found });
  return { ...server, close: (drainMs = 1000 * options.drain_s) => server.close(drainMs) };
}

function checkTogether(options: Checked, hasBudget: boolean): void {
  const { targets = [], embedder, adapt, draft, model, speculation } = options;
  if (!model && (targets.length || embedder || hasBudget || adapt)) {
    throw new InputError("--no-model cannot go with a target, a budget or --adapt");
  }
  if (options.on_demand && (hasBudget || draft || !model)) {
    throw new InputError(
      "--on-demand cannot go with --no-model, --draft or any budget but --max-memory: " +
        "it takes each model's settings and draft from an earlier optimize",
    );
  }
  if (!options.on_demand && options.idle_minutes !== undefined) {
    throw new InputError("--idle-minutes needs --on-demand");
  }
  if (draft && !(model && speculation)) {
    throw new InputError("--draft cannot go with --no-model or --no-speculation");
  }
  if (!hasBudget && (options.text ?? options.prompt_tokens ?? options.output_tokens)) {
    throw new InputError("--text, --prompt-tokens and --output-tokens need a budget to search for");
  }
}

/** In a process of its own, since the memory that a search takes is not given back. */
async function search(given: ServeJobOptions, { targets, slots = 0, ...options }: Checked) {
  const { model: _, ...asked } = optionsIn(OPTIONS.shape, given);
  await using child = new RequestChannel<Options, Result>(
    import.meta.resolve("./optimize_main.ts"),
    "The search failed",
  );
  child.onLog = (text) => note(text.trimEnd());
  const result = await child.ask({
    ...asked,
    ...!options.speculation && { draft: false },
    models: targets?.length ? targets : await lastModels(),
    ...options.max_memory && slots > (options.concurrency ?? 1) && { concurrency: slots },
  });
  result.warnings.forEach(warn);
  if (result.infeasibility) throw new LimitError(result.infeasibility.message);
  return result;
}

/** The first two releases held a limit on memory against a short workload, and not a full server. */
async function withLimitHeld(target: Target): Promise<Target> {
  const { result, serving, name } = target;
  if (!serving?.memory_limited || serving.memory_bytes) return target;
  const advice = "Run optimize again";
  if (!result) {
    warn(
      `${name} does not say what limit on memory it met, so that cannot be held. ${advice}, and export it`,
    );
    return target;
  }
  note(`The choice's memory was never measured with full contexts. ${advice} to skip this wait`);
  const { contextRange, withMeasuredCapacity } = await import("../optimize/capacity.ts");
  const fitted = await withMeasuredCapacity(result, contextRange(result.workload).least);
  if (fitted.choice!.capacity!.memory_bytes > result.limits.max_memory_bytes!) {
    warn(`The choice does not keep its limit on memory even with a short context. ${advice}`);
  }
  return targetOf(fitted);
}
