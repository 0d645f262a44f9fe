// A program: serves a variant and replays requests against it, as `lathe load TARGET` does.
import { answerRequests } from "../base/channel.ts";
import { apiRoot, DEFAULT_TIMEOUT_S } from "../measure/chat_client.ts";
import { replay } from "../measure/replay.ts";
import type { ReplayOrder } from "../optimize/traffic.ts";
import { serve } from "./serve.ts";

await answerRequests(async ({ path, serving, draft, requests, users }: ReplayOrder) => {
  await using server = await serve({ targets: [path], serving, draft, port: 0 });
  const endpoint = { url: apiRoot(server.url), timeoutS: DEFAULT_TIMEOUT_S };
  return await replay(endpoint, requests, { users, rate: null, count: requests.length });
});
