// A server on a real port for real clients: a scripted chat model beside a tiny embedding model.
import assert from "node:assert/strict";
import { tempHome } from "../base/testing.ts";
import { findEmbedder } from "../embed/target.ts";
import { cosine, referenceVectors, tinyEmbedder } from "../embed/testing.ts";
import { says, type Script } from "../runtimes/scripted.ts";
import { createApp } from "./app.ts";
import { listen } from "./listen.ts";
import { ModelPool } from "./pool/pool.ts";
import { inOwnProcess } from "./pool/process_host.ts";
import { ServedModel } from "./pool/served_model.ts";
import { scriptedDeployment } from "./testing.ts";

const call = (city: string) =>
  `<tool_call>\n{"name": "weather", "arguments": {"city": "${city}"}}\n</tool_call>`;

/** The first whose pattern the conversation matches is the answer. */
const ANSWERS: [RegExp, string][] = [
  [/Oslo.*Rome.*dry.*dry/s, "Both are dry."],
  [/Forecast/, `${call("Oslo")}\n${call("Rome")}`],
  [/Hi there\..*Again/s, "Hi again."],
  [/Where/, '{"city": "Oslo"}'],
  [/Hello/, "Hi there."],
];

const script: Script = (tokens, tokenizer) => {
  const [, answer] = ANSWERS.find(([pattern]) => pattern.test(String.fromCharCode(...tokens)))!;
  return says(answer, "<|im_start|>assistant\n")(tokens, tokenizer);
};

export const { texts: TEXTS, vectors: VECTORS } = await referenceVectors("bert");

/** What a client must have got, having asked "Hello", "Forecast" and "Where" and embedded a text. */
export function assertServed({ vector, ...got }: { vector: number[] }): void {
  assert.ok(cosine(vector, VECTORS[0]) > 0.999);
  assert.deepEqual(got, {
    chat: "Hi there.",
    stream: "Hi there.",
    cities: ["Oslo", "Rome"],
    afterTools: "Both are dry.",
    object: { city: "Oslo" },
    ..."responded" in got && { responded: "Hi there." },
  });
}

export async function clientServer(apiKey?: string): Promise<{ url: string } & AsyncDisposable> {
  await using stack = new AsyncDisposableStack();
  const home = stack.use(await tempHome());
  const target = (await findEmbedder(await tinyEmbedder(home.path)))!;
  const chat = scriptedDeployment({ script, contextTokens: 2048 });
  const embedder = { ...chat, launch: inOwnProcess({ target, settings: { threads: 1 } }) };
  const queue = { slots: 4, maxQueue: 4 };
  const models = [
    new ServedModel({ name: "scripted", ...queue }, chat),
    new ServedModel({ name: "embedder", kind: "embedding", ...queue }, embedder),
  ];
  for (const model of models) stack.defer(() => model.close());
  const { url } = stack.use(
    await listen(createApp({ pool: new ModelPool(models), apiKey }).fetch, {
      host: "127.0.0.1",
      port: 0,
    }),
  );
  const resources = stack.move();
  return { url, [Symbol.asyncDispose]: () => resources.disposeAsync() };
}
