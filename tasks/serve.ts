import { existsSync } from "node:fs";
import process from "node:process";
import { InvalidArgumentError, Option } from "commander";
import { InputError } from "../lib/base/errors.ts";
import { warn } from "../lib/base/progress.ts";
import type { Result } from "../lib/optimize/result.ts";
import { DEFAULT_MAX_QUEUE, DEFAULT_SLOTS, MAX_SLOTS } from "../lib/server/limits.ts";
import { startEngineProcess } from "../lib/server/process_host.ts";
import type { ServeOptions } from "../lib/server/serve.ts";
import { addBudgetFlags, hasBudget, optionsFrom } from "./budget_flags.ts";
import { command, LIMIT_MISSED, print, wholeNumber } from "./cli.ts";
import { addConfigFlag } from "./config_flag.ts";
import { addSettingFlags, addWorkloadFlags, settingsFrom } from "./workload_flags.ts";

function collect(value: string, earlier: string[] = []): string[] {
  return [...earlier, value];
}

function gpuLayers(text: string): number | "auto" | "all" {
  if (text === "auto" || text === "all") return text;
  if (/^\d+$/.test(text)) return Number(text);
  throw new InvalidArgumentError("It must be a whole number, auto or all");
}

function log(event: string, fields: Record<string, unknown>): void {
  console.error(JSON.stringify({ time: new Date().toISOString(), event, ...fields }));
}

const serveCommand = command(
  "serve",
  "serve models over HTTP, with OpenAI's API",
  "serve HuggingFaceTB/SmolLM2-135M-Instruct --port 8000",
)
  .argument("[targets...]", "models, compiled paths or GGUF files (default: the last choice)")
  .option("--embedder <target>", "an embedding model to serve beside them")
  .option("--name <name>", "what clients call a model; repeat it for each in order", collect)
  .option("--host <address>", "where to listen", "127.0.0.1")
  .option("--port <n>", "0 takes any free port", wholeNumber(0, 65535), 8000)
  .addOption(new Option("--api-key <key>", "guards all but /health").env("LATHE_API_KEY"))
  .option("--allow-unauthenticated", "listen beyond this machine without a key")
  .option("--allow-host <name>", "also answer to this Host; may be repeated", collect)
  .option("--cors-origin <origin>", "let this origin's pages call; may be repeated", collect)
  .option("--slots <n>", `requests at once (default: ${DEFAULT_SLOTS})`, wholeNumber(1, MAX_SLOTS))
  .option("--max-queue <n>", "requests that may wait", wholeNumber(0), DEFAULT_MAX_QUEUE)
  .option("--gpu-layers <n>", "layers to run on a GPU: a number, auto or all", gpuLayers)
  .option("--draft <target>", "a smaller model with the same tokenizer, to guess ahead")
  .option("--no-speculation", "never guess tokens ahead")
  .option("--adapt", "change threads or variant when the budget no longer holds")
  .option("--drain-s <n>", "how long requests may finish after SIGTERM", wholeNumber(0), 30)
  .option("--no-model", "serve only the policy and planner routes")
  .option("--text <file>", "with a budget: judge quality on this text");

export default addBudgetFlags(addSettingFlags(addWorkloadFlags(addConfigFlag(serveCommand))))
  .action(async (targets: string[], flags) => {
    if (targets.length && !hasBudget(flags)) startEngineProcess();
    const { checkExposure, serve } = await import("../lib/server/serve.ts");
    const options: ServeOptions = {
      embedder: flags.embedder,
      names: flags.name,
      host: flags.host,
      port: flags.port,
      apiKey: flags.apiKey,
      allowUnauthenticated: flags.allowUnauthenticated,
      allowedHosts: flags.allowHost,
      corsOrigins: flags.corsOrigin,
      slots: flags.slots,
      concurrency: Math.min(flags.concurrency, MAX_SLOTS),
      maxQueue: flags.maxQueue,
      settings: { ...settingsFrom(flags), threads: flags.threads, gpu_layers: flags.gpuLayers },
      speculate: flags.speculation,
      // Under a budget, the search compresses the draft.
      draft: hasBudget(flags) ? undefined : flags.draft,
      adapt: flags.adapt,
      log,
    };
    checkExposure(options);
    if (!flags.model && (targets.length || flags.embedder || hasBudget(flags) || flags.adapt)) {
      throw new InputError("--no-model cannot go with a target, a budget or --adapt");
    }
    if (flags.draft && !(flags.model && flags.speculation)) {
      throw new InputError("--draft cannot go with --no-model or --no-speculation");
    }
    const result = flags.model ? await choose(targets, flags) : undefined;
    if (result?.infeasibility) {
      console.error(`error: ${result.infeasibility.message}`);
      Deno.exit(LIMIT_MISSED);
    }

    const server = await serve({ ...options, ...result ? { result } : { targets } });
    let stopping = false;
    const stop = async () => {
      if (stopping) Deno.exit(1);
      stopping = true;
      log("draining", {});
      // A client that never reads the end of its answer must not keep the process alive.
      setTimeout(() => Deno.exit(0), 1000 * flags.drainS + 5000);
      await server.close(1000 * flags.drainS);
      Deno.exit(0);
    };
    for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, stop);
    const about = {
      url: server.url,
      models: server.models.map(({ options }) => options.name),
      engine: server.models[0]?.deployment.details.engine ?? null,
    };
    log("ready", about);
    print(
      flags,
      about,
      ({ url, models }) =>
        `Serving ${models.join(", ") || "no model"} at ${url} (the routes are at ${url}/docs)`,
    );
  });

/** The result to serve: a new one under a budget, else the last, and none for plain targets. */
async function choose(
  targets: string[],
  flags: Record<string, unknown>,
): Promise<Result | undefined> {
  if (targets.length && !hasBudget(flags)) return undefined;
  const last = await (await import("../lib/optimize/choice.ts")).lastChoice();
  if (hasBudget(flags)) {
    const earlier = last ? [last.baseline, ...last.variants].map(({ model }) => model) : [];
    const { optimizeAndReport } = await import("../lib/report/reported_choice.ts");
    return await optimizeAndReport(
      optionsFrom(targets.length ? targets : [...new Set(earlier)], flags),
    );
  }
  if (!last) {
    throw new InputError(
      "There is no last choice to serve: name a target, give a budget, or run optimize first",
    );
  }
  if (last.draft && !existsSync(last.draft.path)) {
    warn(`The choice's draft is gone from ${last.draft.path}: run optimize again to have one`);
    delete last.draft;
  }
  if (existsSync(last.choice!.path!)) return last;
  throw new InputError(`The last choice is gone from ${last.choice!.path}: run optimize again`);
}
