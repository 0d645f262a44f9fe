import { Option, type OptionValues } from "commander";
import { writeTextAtomically } from "../lib/base/atomic.ts";
import { InputError } from "../lib/base/errors.ts";
import { readJson } from "../lib/base/files.ts";
import { homePath, userPath } from "../lib/base/paths.ts";
import { warn } from "../lib/base/progress.ts";
import { apiRoot, DEFAULT_TIMEOUT_S, listModels } from "../lib/measure/chat_client.ts";
import { readExamples } from "../lib/model/examples.ts";
import { missesOf } from "../lib/measure/gate.ts";
import * as replays from "../lib/measure/replay.ts";
import { MAX_USERS, type Replay, type Traffic } from "../lib/measure/replay.ts";
import { DEFAULT_SLOTS, MAX_SLOTS } from "../lib/server/limits.ts";
import { command, positiveNumber, print, table, wholeNumber } from "./cli.ts";
import { addExampleFlags, exampleOptionsFrom } from "./example_flags.ts";
import { reportMisses } from "./gate.ts";

const SERVER_URL = /^https?:\/\/(?!(www\.)?(huggingface|hf)\.co\/)/i;

const base = command(
  "load",
  "replay your requests against a model or a server, and time them",
  "load http://localhost:8000 --requests tickets.jsonl --users 8 --max-p95-ms 2000",
)
  .argument(
    "<target>",
    "a URL with OpenAI's API; or a model, a compiled path, a GGUF file or choice",
  )
  .requiredOption("--requests <file>", "JSON Lines of messages or prompts, or CSV");

export default addExampleFlags(base)
  .option(
    "--users <n>",
    "clients that each wait for their answer (default: 1)",
    wholeNumber(1, MAX_USERS),
  )
  .addOption(
    new Option("--rate <n>", "requests a second, answered or not").argParser(positiveNumber)
      .conflicts(["users", "findUsers"]),
  )
  .option(
    "--find-users",
    `find the most users, up to --users or ${MAX_SLOTS}, that meet the limits`,
  )
  .option("--count <n>", "requests to send (default: each row once)", wholeNumber(1, 100_000))
  .option("--max-tokens <n>", "in each answer", wholeNumber(), replays.DEFAULT_REPLY_TOKENS)
  .option("--schema <file>", "a JSON Schema for every answer")
  .option("--max-p95-ms <ms>", "exit with 3 if whole requests take longer", positiveNumber)
  .option("--max-first-token-p95-ms <ms>", "the same for the first token", positiveNumber)
  .option("--max-errors <n>", "requests that may fail (default under any limit: 0)", wholeNumber(0))
  .option(
    "--timeout-s <s>",
    "after which a request has failed",
    wholeNumber(1, 86_400),
    DEFAULT_TIMEOUT_S,
  )
  .option("--model <name>", "to ask for (default: the file's if it is served, else the first)")
  .addOption(new Option("--api-key <key>", "for a URL").env("LATHE_LOAD_API_KEY"))
  .option(
    "--slots <n>",
    "for a model: requests at once (default: --users)",
    wholeNumber(1, MAX_SLOTS),
  )
  .option("--threads <n>", "for a model (default: all that are usable)", wholeNumber(1, 1024))
  .option("--report <file>", "where to write the page with the chart", userPath)
  .action(async (target: string, flags) => {
    const timed = (flags.maxP95Ms ?? flags.maxFirstTokenP95Ms) !== undefined;
    if (flags.findUsers && !timed) throw new InputError("--find-users needs --max-p95-ms");
    const missed = (replay: Replay) =>
      missesOf([
        { flag: "--max-p95-ms", limit: flags.maxP95Ms, value: replay.p95_ms },
        {
          flag: "--max-first-token-p95-ms",
          limit: flags.maxFirstTokenP95Ms,
          value: replay.first_token_p95_ms,
        },
        {
          flag: "--max-errors",
          limit: flags.maxErrors ?? (timed ? 0 : undefined),
          value: replay.errors,
        },
      ]);
    const examples = await readExamples(flags.requests, await exampleOptionsFrom(flags));
    const schema = flags.schema && await readJson(userPath(flags.schema));

    await using server = await serverFor(target, flags);
    const endpoint = { url: apiRoot(server.url), apiKey: flags.apiKey, timeoutS: flags.timeoutS };
    const listed = await listModels(endpoint);
    // A file may name a model of the server that it was recorded on.
    const named = examples[0].rest.model as string | undefined;
    const model = flags.model ?? listed.find((id) => id === named) ?? listed[0] ?? named;
    const requests = replays.requestsOf(examples, { model, maxTokens: flags.maxTokens, schema });
    const run = (traffic: Traffic) => replays.replay(endpoint, requests, traffic);
    const count = flags.count ?? Math.max(examples.length, flags.findUsers ? 1 : flags.users ?? 1);
    const search = flags.findUsers &&
      await replays.mostUsers(run, (each) => !missed(each).length, {
        count,
        limit: flags.users ?? MAX_SLOTS,
      });
    const tried: Replay[] = search ? search.replays : [
      await run(
        flags.rate
          ? { users: null, rate: flags.rate, count }
          : { users: flags.users ?? 1, rate: null, count },
      ),
    ];
    const shown = tried.find(({ users }) => users === search?.users) ?? tried[0];

    const report = flags.report ?? homePath("reports", "load.html");
    const { loadPage } = await import("../lib/report/load_page.ts");
    const { renderPage } = await import("../lib/report/page.ts");
    await writeTextAtomically(report, await renderPage(loadPage(model ?? target, shown, tried)));
    const brief = ({ timings: _, ...summary }: Replay) => summary;
    const found = search ? { most_users: search.users, tried: tried.map(brief) } : {};
    const misses = missed(shown);
    print(flags, { model, ...brief(shown), ...found, misses, report }, () =>
      [
        ...search ? [`The most users within the limits: ${search.users}`] : [],
        asText(shown),
        `Chart: ${report}`,
      ].join("\n"));
    shown.warnings.forEach(warn);
    for (const { cause, requests } of shown.error_causes.slice(0, 5)) {
      warn(`${requests} failed: ${cause}`);
    }
    if (shown.errors === shown.requests) Deno.exitCode = 1;
    reportMisses(misses);
  });

/** The server at a URL, or one that is started here for as long as it is needed. */
async function serverFor(
  target: string,
  flags: OptionValues,
): Promise<{ url: string } & AsyncDisposable> {
  const { slots, threads, users = flags.findUsers ? 2 * DEFAULT_SLOTS : undefined } = flags;
  if (SERVER_URL.test(target)) {
    if (slots ?? threads) throw new InputError("--slots and --threads are for a model, not a URL");
    return { url: target, [Symbol.asyncDispose]: () => Promise.resolve() };
  }
  const { requireChoice } = await import("../lib/optimize/choice.ts");
  return await (await import("../lib/server/serve.ts")).serve({
    ...target === "choice" ? { result: await requireChoice() } : { targets: [target] },
    port: 0,
    slots,
    concurrency: users && Math.min(users, MAX_SLOTS),
    settings: { threads },
  });
}

function asText(replay: Replay): string {
  const line = (
    name: string,
    prefix: "" | "first_token_",
  ) => [
    name,
    ...(["p50", "p95", "p99"] as const).map((at) => `${replay[`${prefix}${at}_ms`] ?? "-"}`),
  ];
  return [
    table([
      ["ms", "p50", "p95", "p99"],
      line("First token", "first_token_"),
      line("Whole request", ""),
    ]),
    `${replay.requests} requests in ${replay.seconds} s, of which ${replay.errors} failed: ` +
    `${replay.requests_per_s} requests/s and ${replay.output_tokens_per_s} tokens/s`,
  ].join("\n");
}
