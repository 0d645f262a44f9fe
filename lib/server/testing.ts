import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import OpenAI from "openai";
import type { Feed } from "../runtimes/engine.ts";
import { scriptedModel, type ScriptedOptions } from "../runtimes/scripted.ts";
import { type AppOptions, createApp } from "./app.ts";
import { localHost } from "./pool/host.ts";
import { sumSamples } from "./metrics.ts";
import { ModelPool } from "./pool/pool.ts";
import { type Deployment, ServedModel } from "./pool/served_model.ts";

export type TestOptions =
  & ScriptedOptions
  & Omit<AppOptions, "pool">
  & { slots?: number; maxQueue?: number; memoryLimited?: boolean; hasTask?: boolean };

export function scriptedDeployment(options: TestOptions, threads = 1): Deployment {
  const { slots = 4 } = options;
  return {
    details: { runtime: "scripted", precision: "f32", prune: 0, threads },
    // Drafts follow the clock, so it stands still.
    launch: (listener) =>
      Promise.resolve(
        localHost(scriptedModel({ sequences: slots + 1, ...options }), {
          slots,
          now: () => 0,
        }, listener),
      ),
  };
}

/** The whole app on a scripted model in this process. Take it with `await using`. */
export async function scriptedServer(options: TestOptions) {
  const { slots = 4, maxQueue = 64, memoryLimited, hasTask } = options;
  const model = new ServedModel(
    { name: "scripted", slots, maxQueue, memoryLimited, hasTask },
    scriptedDeployment(options),
  );
  await model.ready;
  const app = createApp({ ...options, pool: new ModelPool([model]) });
  const send = async (url: string | URL | Request, init?: RequestInit) =>
    await app.request(url, init);
  return {
    app,
    model,
    ...caller("http://localhost", send),
    [Symbol.asyncDispose]: () => model.close(),
  };
}

/** Ways to call a server. */
export function caller(url: string, send: typeof fetch = fetch) {
  const post = (path: string, body: unknown, init?: RequestInit) =>
    send(url + path, { method: "POST", body: JSON.stringify(body), ...init });
  return {
    client: new OpenAI({ baseURL: `${url}/v1`, apiKey: "none", fetch: send, maxRetries: 0 }),
    post,
    get: async (path: string) => (await send(url + path)).json(),
    /** The answer of `/v1/completions`, greedy unless told otherwise. */
    async complete(body: object, init?: RequestInit) {
      const response = await post("/v1/completions", { temperature: 0, ...body }, init);
      const answer = await response.json();
      assert.equal(response.status, 200, JSON.stringify(answer));
      return { ...answer, ...answer.choices[0] };
    },
    async refusal(path: string, body: unknown, init?: RequestInit) {
      const response = await post(path, body, init);
      return { status: response.status, ...(await response.json()).error };
    },
    metric: async (pattern: string) =>
      sumSamples(await (await send(`${url}/metrics`)).text(), pattern),
  };
}

/** Sends a request on a socket that the caller can close, or leave unread. */
export async function rawPost(url: string, path: string, body: object, key = "none") {
  const { hostname, port } = new URL(url);
  const socket = await Deno.connect({ hostname, port: Number(port) });
  const bytes = new TextEncoder().encode(JSON.stringify(body));
  const head = `POST ${path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer ${key}\r\n` +
    `Content-Length: ${bytes.length}\r\n\r\n`;
  const writer = socket.writable.getWriter();
  await writer.write(new TextEncoder().encode(head));
  await writer.write(bytes);
  return socket;
}

export async function until(condition: () => unknown, what = `${condition}`): Promise<void> {
  for (const deadlineMs = Date.now() + 30_000; !await condition(); await sleep(2)) {
    assert.ok(Date.now() < deadlineMs, `Gave up waiting for ${what}`);
  }
}

/** Records every step, and can hold each until the test lets it go. */
export function heldSteps() {
  const self = {
    steps: [] as (readonly Feed[])[],
    limit: Infinity,
    async onStep(feeds: readonly Feed[]) {
      self.steps.push(feeds);
      if (self.steps.length > self.limit) await until(() => self.steps.length <= self.limit);
    },
    /** Lets steps finish until the one after `count` is under way. */
    async runTo(count: number) {
      self.limit = count;
      await until(() => self.steps.length > count);
    },
  };
  return self;
}
