// A program: serves a variant for `optimize`, and replays requests against it as `lathe load` does.
import { answerRequests } from "../base/channel.ts";
import type { StartedServer } from "../optimize/server_memory.ts";
import type { ReplayOrder, Setup } from "../optimize/traffic.ts";
import { servingBytes } from "./limits.ts";
import { serve } from "./serve.ts";

await answerRequests(async ({ path, serving, draft, ...traffic }: Setup | ReplayOrder) => {
  const server = await serve({ targets: [{ name: path, serving }], draft, port: 0 });
  if (!("requests" in traffic)) {
    // The server stays, until this program's input ends.
    const [{ options: { slots }, info }] = server.models;
    const sizes = { slots, contextTokens: info!.contextTokens };
    const reserveBytes = servingBytes(sizes);
    return { url: server.url, pid: Deno.pid, ...sizes, reserveBytes } satisfies StartedServer;
  }
  await using _ = server;
  const { apiRoot, DEFAULT_TIMEOUT_S } = await import("../measure/chat_client.ts");
  const { replay } = await import("../measure/replay.ts");
  const { requests, users } = traffic;
  const endpoint = { url: apiRoot(server.url), timeoutS: DEFAULT_TIMEOUT_S };
  return await replay(endpoint, requests, { users, rate: null, count: requests.length });
});
