import { z } from "zod";
import { writeTextAtomically } from "../base/atomic.ts";
import { InputError } from "../base/errors.ts";
import { NAME, option, parseOptions, POSITIVE, toggle, wholeNumber } from "../base/options.ts";
import { homePath, userPath } from "../base/paths.ts";
import { endpointOf, isServerUrl, TIMEOUT_OPTIONS } from "../measure/chat_client.ts";
import { missesOf } from "../measure/gate.ts";
import {
  DEFAULT_REPLY_TOKENS,
  MAX_USERS,
  mostUsers,
  type Replay,
  replay,
  requestsOf,
  type Traffic,
} from "../measure/replay.ts";
import { ENGINE_OPTIONS } from "../measure/run_options.ts";
import { exampleOptionsOf, readSchema, TASK_OPTIONS } from "../model/example_options.ts";
import { MAX_EXAMPLES, readExamples } from "../model/examples.ts";
import { DEFAULT_SLOTS } from "../optimize/serving.ts";
import { MAX_SLOTS } from "../server/limits.ts";

export const LOAD = z.strictObject({
  requests: option(NAME, "<file>", "JSON Lines of messages or prompts, or CSV").nonoptional(),
  ...TASK_OPTIONS,
  users: option(
    wholeNumber(1, MAX_USERS),
    "<n>",
    "clients that each wait for their answer (default: 1)",
  ),
  rate: option(POSITIVE, "<n>", "requests a second, answered or not"),
  find_users: toggle(`find the most users, up to --users or ${MAX_SLOTS}, that meet the limits`),
  count: option(wholeNumber(1, MAX_EXAMPLES), "<n>", "requests to send (default: each row once)"),
  max_tokens: option(wholeNumber(), "<n>", "the longest answer, for rows that set none").default(
    DEFAULT_REPLY_TOKENS,
  ),
  max_p95_ms: option(POSITIVE, "<ms>", "exit with 3 if whole requests take longer"),
  max_first_token_p95_ms: option(POSITIVE, "<ms>", "the same for the first token"),
  max_errors: option(wholeNumber(0), "<n>", "requests that may fail (default under any limit: 0)"),
  ...TIMEOUT_OPTIONS,
  model: option(NAME, "<name>", "to ask for (default: the file's if it is served, else the first)"),
  api_key: option(NAME, "<key>", "for a URL", { env: "LATHE_LOAD_API_KEY" }),
  slots: option(
    wholeNumber(1, MAX_SLOTS),
    "<n>",
    "for a model: requests at once (default: --users)",
  ),
  ...ENGINE_OPTIONS,
  report: option(NAME, "<file>", "where to write the page with the chart"),
});

/** Replays a file's requests against a URL, or against a server that it starts for a target. */
export async function load(target: string, given: z.input<typeof LOAD>) {
  const options = parseOptions(LOAD, given);
  const { users, rate, find_users: findsUsers, max_p95_ms, max_first_token_p95_ms } = options;
  const isTimed = (max_p95_ms ?? max_first_token_p95_ms) !== undefined;
  if (findsUsers && !isTimed) throw new InputError("--find-users needs --max-p95-ms");
  if (rate && (users || findsUsers)) {
    throw new InputError("--rate cannot be used with --users or --find-users");
  }
  const missed = (result: Replay) =>
    missesOf([
      { flag: "--max-p95-ms", limit: max_p95_ms, value: result.p95_ms },
      {
        flag: "--max-first-token-p95-ms",
        limit: max_first_token_p95_ms,
        value: result.first_token_p95_ms,
      },
      {
        flag: "--max-errors",
        limit: options.max_errors ?? (isTimed ? 0 : undefined),
        value: result.errors,
      },
    ]);
  const examples = await readExamples(options.requests, await exampleOptionsOf(options));
  const schema = await readSchema(options.schema);

  await using server = await serverFor(target, options);
  const endpoint = await endpointOf(server?.url ?? target, options, examples[0].rest.model);
  const { model } = endpoint;
  const requests = requestsOf(examples, { model, maxTokens: options.max_tokens, schema });
  const run = (traffic: Traffic) => replay(endpoint, requests, traffic);
  const count = options.count ?? Math.max(examples.length, findsUsers ? 1 : users ?? 1);
  const search = findsUsers
    ? await mostUsers(run, (each) => !missed(each).length, { count, limit: users ?? MAX_SLOTS })
    : undefined;
  const tried = search?.replays ??
    [await run(rate ? { users: null, rate, count } : { users: users ?? 1, rate: null, count })];
  const shown = tried.find(({ users }) => users === search?.users) ?? tried[0];

  const report = options.report ? userPath(options.report) : homePath("reports", "load.html");
  const { loadPage } = await import("../report/load_page.ts");
  const { renderPage } = await import("../report/page.ts");
  await writeTextAtomically(report, await renderPage(loadPage(model ?? target, shown, tried)));
  const brief = ({ timings: _, ...summary }: Replay) => summary;
  return {
    model,
    ...brief(shown),
    ...search && { most_users: search.users, tried: tried.map(brief) },
    misses: missed(shown),
    report,
  };
}

/** Nothing for a URL, whose server runs already. */
async function serverFor(target: string, options: z.output<typeof LOAD>) {
  const { slots, threads, engine, users = options.find_users ? 2 * DEFAULT_SLOTS : 0 } = options;
  if (isServerUrl(target)) {
    if (!(slots ?? threads ?? engine)) return undefined;
    throw new InputError("--slots, --threads and --engine are for a model, not a URL");
  }
  return await (await import("../server/serve.ts")).serve({
    targets: [target],
    port: 0,
    slots,
    concurrency: Math.min(users, MAX_SLOTS) || undefined,
    settings: { threads, engine },
  });
}
