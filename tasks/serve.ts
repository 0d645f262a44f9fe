import process from "node:process";
import { startEngineProcess } from "../lib/server/pool/process_host.ts";
import { SERVE, serve } from "../lib/jobs/serve.ts";
import { TARGET_HELP } from "../lib/optimize/target.ts";
import { command, print } from "./cli.ts";
import { addConfigFlag } from "./config_flag.ts";
import { addFlags, givenOptions } from "./flags.ts";

/** After the drain, for a client that never reads the end of its answer. */
const LAST_WAIT_MS = 5000;

function log(event: string, fields: Record<string, unknown>): void {
  console.error(JSON.stringify({ time: new Date().toISOString(), event, ...fields }));
}

const base = command(
  "serve",
  "serve models over HTTP, with OpenAI's, Anthropic's and Ollama's APIs and a chat page",
  "serve HuggingFaceTB/SmolLM2-135M-Instruct --port 8000",
).argument("[targets...]", `each ${TARGET_HELP} (default: choice)`);

export default addFlags(addConfigFlag(base), SERVE.shape)
  .action(async (targets: string[], flags, self) => {
    using _early = flags.model && (targets.length || !flags.onDemand) ? startEngineProcess() : null;
    (await import("../lib/server/listen.ts")).useLightResponses();
    const options = { ...givenOptions(self, SERVE.shape), targets };
    const server = await serve(options, log);
    let stopping = false;
    const stop = async () => {
      if (stopping) Deno.exit(1);
      stopping = true;
      log("draining", {});
      setTimeout(
        () => Deno.exit(0),
        1000 * SERVE.shape.drain_s.parse(options.drain_s) + LAST_WAIT_MS,
      );
      await server.close();
      Deno.exit(0);
    };
    for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, stop);
    const about = {
      url: server.url,
      models: server.models.map(({ options }) => options.name),
      engine: server.models[0]?.deployment.details.engine ?? null,
      gpu: server.models[0]?.deployment.details.gpu ?? null,
    };
    log("ready", about);
    print(
      flags,
      about,
      ({ url, models, gpu }) => {
        const served = [...models, ...server.pool.onDemand ? ["local models on demand"] : []];
        return `Serving ${
          served.join(", ") || "no model"
        } at ${url} (the routes are at ${url}/docs)${gpu ? `, with ${gpu}` : ""}`;
      },
    );
  });
