// Measures a trained variant behind a real server, as a limit on time or memory needs.
import { RequestChannel } from "../../base/channel.ts";
import { apiRoot, DEFAULT_TIMEOUT_S } from "../../measure/chat_client.ts";
import { replay, requestsOf } from "../../measure/replay.ts";
import type { Example } from "../../model/examples.ts";
import type { StudentKind } from "../../task/task.ts";
import { fillServer, peakMemoryBytes, type StartedServer } from "../server_memory.ts";
import type { Setup } from "../traffic.ts";
import type { ServedFigures } from "./result.ts";

const REQUESTS = { alone: 20, forEachUser: 12, least: 100 };

export async function servedFigures(
  { kind, ...setup }: Setup & { kind: StudentKind },
  rows: readonly Example[],
): Promise<ServedFigures> {
  await using child = new RequestChannel<Setup, StartedServer>(
    import.meta.resolve("../../server/serve_main.ts"),
    `Cannot measure a server of ${setup.path}`,
  );
  const server = await child.ask(setup);
  const endpoint = { url: apiRoot(server.url), timeoutS: DEFAULT_TIMEOUT_S };
  const requests = requestsOf(rows, {}).map((body) => ({ ...body, max_tokens: undefined }));
  const send = async (users: number, count: number, bodies = requests) => {
    const result = await replay(endpoint, bodies, { users, rate: null, count });
    if (result.errors < count) return result;
    throw new Error(`The server of ${setup.path} fails: ${result.error_causes[0].cause}`);
  };
  const users = setup.serving.concurrency;
  const together = await send(users, Math.max(REQUESTS.least, REQUESTS.forEachUser * users));
  const alone = await send(1, REQUESTS.alone);
  if (setup.serving.memory_limited) {
    const length = (body: object) => JSON.stringify(body).length;
    await send(users, 2 * users, requests.toSorted((a, b) => length(b) - length(a)));
    if (kind === "decoder") await fillServer(server);
  }
  return {
    answer_ms: alone.p50_ms!,
    p95_ms: together.p95_ms!,
    requests_per_s: together.requests_per_s,
    memory_bytes: await peakMemoryBytes(server.pid) + server.reserveBytes,
  };
}
