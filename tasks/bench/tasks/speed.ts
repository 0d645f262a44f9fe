// Requests a second over HTTP, with the servers taking turns.
import { loadavg } from "node:os";
import { usableThreads } from "../../../lib/host/limits.ts";
import { mean, sum } from "../../../lib/math/stats.ts";
import { endpointOf } from "../../../lib/measure/chat_client.ts";
import { rounded } from "../../../lib/measure/footprint.ts";
import { replay, requestsOf } from "../../../lib/measure/replay.ts";
import type { TaskSpeed } from "../../../lib/site/benchmarks.ts";
import { startServer } from "../shared/serving_client.ts";
import { prompted, sampleOf, type TaskData } from "./data.ts";
import { CLIENTS, OUTPUT_TOKENS, startRival } from "./rival.ts";
import { choiceOf } from "./training.ts";

const TURN_S = 4;
/** A slow server's turn still has each client send so many requests. */
const LEAST_REQUESTS_EACH = 2;

/** The messages are the test file's, which no model has seen. Their answers are not looked at. */
export async function timeServers(
  data: TaskData,
  { rival, rounds, ownEngine }: { rival: string; rounds: number; ownEngine: boolean },
): Promise<TaskSpeed> {
  const [prompt, rows, threads] = [
    await data.prompt(),
    sampleOf(await data.test()),
    usableThreads(),
  ];
  const general = requestsOf(rows.map((row) => prompted(row, prompt)), {
    maxTokens: OUTPUT_TOKENS,
    schema: prompt.schema,
  });
  const own = rows.map(({ messages }) => ({ messages }));
  await using trained = await startServer([choiceOf(data.name)]);
  await using peer = await startRival(rival, prompt, threads);
  await using stock = ownEngine ? await startServer([rival, "--slots", `${CLIENTS}`]) : undefined;
  const contenders = [
    await contender("The choice", trained.url, own),
    await contender("The rival on llama-server", peer.url, general),
    ...stock ? [await contender("The rival on Lathe's engine", stock.url, general)] : [],
  ];
  // llama-server's slots are warm already.
  await contenders[0].send(8 * CLIENTS);
  await contenders[2]?.send(1);

  const turns = contenders.map((): { requests: number; seconds: number }[] => []);
  const loads = [];
  for (let round = 0; round < rounds; round++) {
    for (const [at, { takeTurn }] of contenders.entries()) turns[at].push(await takeTurn());
    loads.push(loadavg()[0]);
  }
  return {
    clients: CLIENTS,
    threads,
    mean_load: rounded(mean(loads)),
    servers: contenders.map(({ name }, at) => {
      const requests = sum(turns[at].map((turn) => turn.requests));
      return {
        name,
        requests,
        requests_per_s: rounded(requests / sum(turns[at].map((turn) => turn.seconds))),
        rounds: turns[at].map((turn) => rounded(turn.requests / turn.seconds)),
      };
    }),
  };
}

/** Each call goes on with the rows where the last one stopped. */
async function contender(name: string, url: string, bodies: object[]) {
  const endpoint = await endpointOf(url, {});
  const requests = bodies.map((body) => ({ ...body, model: endpoint.model, stream: false }));
  let [next, perS] = [0, 0];
  const send = async (count: number) => {
    const rest = [...requests.slice(next), ...requests.slice(0, next)];
    const result = await replay(endpoint, rest, { users: CLIENTS, rate: null, count });
    if (result.errors) throw new Error(`${name} failed: ${result.error_causes[0].cause}`);
    [next, perS] = [(next + count) % requests.length, result.requests_per_s];
    return result;
  };
  const takeTurn = () =>
    send(CLIENTS * Math.max(LEAST_REQUESTS_EACH, Math.ceil(TURN_S * perS / CLIENTS)));
  return { name, send, takeTurn };
}
