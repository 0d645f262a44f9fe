// The ways to embed a list of texts. Each includes tokenizing and pooling.
import { Buffer } from "node:buffer";
import type { Embedder } from "../../../lib/embed/embedder.ts";

export interface Load {
  clients: number;
  /** The texts of a request. */
  batch: number;
}

type Embed = (texts: string[], load: Load) => Promise<Float32Array[]>;

export interface Contender {
  name: string;
  setting?: string;
  embed: Embed;
}

export function overHttp(url: string): Embed {
  return async (texts, { clients, batch }) => {
    const vectors: Float32Array[] = [];
    let next = 0;
    const client = async () => {
      while (next < texts.length) {
        const [first, input] = [next, texts.slice(next, next += batch)];
        // As OpenAI's clients ask for them.
        const body = JSON.stringify({ input, encoding_format: "base64", truncate: true });
        const reply = await fetch(`${url}/v1/embeddings`, { method: "POST", body });
        if (!reply.ok) throw new Error(`${url} answered: ${await reply.text()}`);
        for (const { index, embedding } of (await reply.json()).data) {
          const { buffer } = new Uint8Array(Buffer.from(embedding, "base64"));
          vectors[first + index] = new Float32Array(buffer);
        }
      }
    };
    await Promise.all(Array.from({ length: clients }, client));
    return vectors;
  };
}

/** With no server, all the texts that the clients would have under way are at hand together. */
function together(
  { tokenize, frame, readTokens }: Embedder,
  encode: (rows: number[][]) => Promise<Float32Array[]>,
): Embed {
  const room = readTokens - frame.before.length - frame.after.length;
  return async (texts, { clients, batch }) => {
    const vectors = [];
    for (let next = 0; next < texts.length;) {
      const rows = await Promise.all(
        texts.slice(next, next += clients * batch).map((t) => tokenize(t)),
      );
      vectors.push(
        ...await encode(
          rows.map((ids) => [...frame.before, ...ids.slice(0, room), ...frame.after]),
        ),
      );
    }
    return vectors;
  };
}

export function inProcess(embedder: Embedder): Embed {
  return together(embedder, (rows) => embedder.encode(rows.map((tokens) => ({ tokens }))));
}

/** At several sizes of batch. Texts are sorted by length first, which saves padding. */
export async function onnxRuntime(
  path: string,
  embedder: Embedder,
  threads: number,
): Promise<Contender[]> {
  const { InferenceSession, Tensor } = await import("onnxruntime-node");
  const session = await InferenceSession.create(path, { intraOpNumThreads: threads });
  const { width } = embedder;
  const run = async (rows: number[][]) => {
    const { length } = rows.at(-1)!;
    const padded = (valueOf: (id: number) => number) => {
      const values = new BigInt64Array(rows.length * length);
      rows.forEach((row, at) => values.set(row.map((id) => BigInt(valueOf(id))), at * length));
      return new Tensor("int64", values, [rows.length, length]);
    };
    const outputs = await session.run({
      input_ids: padded((id) => id),
      attention_mask: padded(() => 1),
      ...session.inputNames.includes("token_type_ids") && { token_type_ids: padded(() => 0) },
    });
    const states = outputs.last_hidden_state.data as Float32Array;
    return rows.map((row, at) => {
      const sums = new Float32Array(width);
      for (let token = at * length; token < at * length + row.length; token++) {
        for (let i = 0; i < width; i++) sums[i] += states[token * width + i];
      }
      return sums;
    });
  };
  return [1, 4, 8].map((size) => ({
    name: "ONNX Runtime, in process",
    setting: `batches of ${size}`,
    embed: together(embedder, async (rows) => {
      const sorted = rows.toSorted((a, b) => a.length - b.length);
      const vectors: Float32Array[] = [];
      for (let next = 0; next < sorted.length;) {
        vectors.push(...await run(sorted.slice(next, next += size)));
      }
      return rows.map((row) => vectors[sorted.indexOf(row)]);
    }),
  }));
}
