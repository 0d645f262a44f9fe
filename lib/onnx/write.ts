import { join } from "node:path";
import { FAMILIES } from "../model/families.ts";
import type { LayerShape, Shape } from "../model/transformer.ts";
import type { Weights } from "../model/weights.ts";
import { GRAPH_FILE, WEIGHTS_FILE, windowsOf } from "./format.ts";
import { Graph } from "./proto.ts";
import { type Part, type StoredMatrix, WeightFile } from "./weight_file.ts";

/**
 * Writes the graph of one step over T new tokens, of any sequences, and C cached cells.
 *
 * Inputs: `tokens` [1, T]; `positions` [1, T], or `cos` and `sin` [T, headWidth / 2];
 * `keys.L` and `values.L` [C, kvHeads, headWidth]; `mask.W` [T × group, C + T] for each window W,
 * where 0 is no window; `split`, which is [C, T]; `rows` [R], the tokens that get logits.
 * Outputs: `logits` [1, R, vocab]; `cells` [T, …], the new keys and values of each layer in turn.
 *
 * The binding copies outputs but not inputs, so the cache is never concatenated or returned.
 */
export async function writeOnnx(folder: string, weights: Weights): Promise<void> {
  const graph = new Graph();
  using file = await Deno.create(join(folder, WEIGHTS_FILE));
  await new StepGraph(graph, new WeightFile(file, graph, weights), weights).build();
  await Deno.writeFile(join(folder, GRAPH_FILE), graph.encode());
}

class StepGraph {
  #shape: Shape;
  #cells: string[] = [];

  constructor(private graph: Graph, private file: WeightFile, private weights: Weights) {
    this.#shape = weights.shape;
  }

  async build(): Promise<void> {
    const { graph, file } = this;
    const shape = this.#shape;
    for (const window of windowsOf(shape)) graph.input(`mask.${window}`, "float32");
    graph.input("split", "int64", [2]);
    const table = await file.matrix({ name: "token_embd.weight" });
    let residual = await this.#embed(table);
    let update = "";
    for (const [index, layer] of shape.layers.entries()) {
      let normed: string;
      [normed, residual] = this.#addAndNorm(`blk.${index}.attn_norm`, residual, update);
      update = await this.#attention(index, layer, normed);
      [normed, residual] = this.#addAndNorm(`blk.${index}.ffn_norm`, residual, update);
      update = await this.#mlp(`blk.${index}`, layer, normed);
    }
    const [normed] = this.#addAndNorm("output_norm", residual, update);
    const wanted = graph.op("Gather", [normed, graph.input("rows", "int32")], { axis: 1 });
    const head = shape.tiedHead ? table : await file.matrix({ name: "output.weight" });
    graph.output("logits", this.#multiply(wanted, head, ""));
    graph.output("cells", graph.op("Concat", this.#cells, { axis: 1 }));
  }

  async #embed(table: StoredMatrix): Promise<string> {
    const { graph } = this;
    const { width, rope } = this.#shape;
    let rows = this.#lookUp(table, graph.input("tokens", "int32", [1, "T"]));
    const restore = this.weights.embeddingRestore;
    if (restore) {
      rows = graph.op("Mul", [rows, graph.constant("float32", [width], restore.scale)]);
      rows = graph.op("Add", [rows, graph.constant("float32", [width], restore.shift)]);
    }
    if (rope) {
      for (const name of ["cos", "sin"]) graph.input(name, "float32");
      return rows;
    }
    const positions = await this.file.matrix({ name: "position_embd.weight" });
    const places = graph.input("positions", "int32", [1, "T"]);
    return graph.op("Add", [rows, this.#lookUp(positions, places)]);
  }

  #lookUp({ rows, columns, data, quantized }: StoredMatrix, indices: string): string {
    const { graph } = this;
    if (!quantized) {
      return graph.op("Gather", [graph.constant("float32", [rows, columns], data), indices]);
    }
    const { bits, blockSize, scales } = quantized;
    const codes = graph.constant("uint8", [rows, columns * bits / 8], data);
    return graph.op("com.microsoft.GatherBlockQuantized", [codes, indices, scales], {
      bits,
      block_size: blockSize,
      gather_axis: 0,
      quantize_axis: 1,
    });
  }

  #multiply(input: string, { rows, columns, data, quantized }: StoredMatrix, bias: string): string {
    const { graph } = this;
    if (!quantized) {
      const matrix = graph.constant("float32", [rows, columns], data);
      const product = graph.op("com.microsoft.FusedMatMul", [input, matrix], { transB: 1 });
      return bias ? graph.op("Add", [product, bias]) : product;
    }
    const { bits, blockSize, scales } = quantized;
    const codes = graph.constant("uint8", [rows, columns / blockSize, blockSize * bits / 8], data);
    return graph.op("com.microsoft.MatMulNBits", [input, codes, scales, "", "", bias], {
      K: columns,
      N: rows,
      bits,
      block_size: blockSize,
      // Activations become int8 too, which is what reaches the integer kernels.
      accuracy_level: 4,
    });
  }

  async #linear(input: string, ...parts: Part[]): Promise<string> {
    const suffixed = (suffix: string) =>
      parts.map((part) => ({ ...part, name: part.name + suffix }));
    const matrix = await this.file.matrix(...suffixed(".weight"));
    return this.#multiply(input, matrix, this.file.vector(...suffixed(".bias")));
  }

  /** Gives the norm of `residual + update`, and that sum. */
  #addAndNorm(name: string, residual: string, update: string): [string, string] {
    const { family, normEpsilon } = this.#shape;
    const rms = FAMILIES[family].norm === "rms";
    const type = `${rms ? "Simplified" : ""}LayerNormalization`;
    const parameters = (rms ? ["weight"] : ["weight", "bias"])
      .map((kind) => this.file.vector({ name: `${name}.${kind}` }));
    const options = { epsilon: { float: normEpsilon } };
    if (!update) return [this.graph.op(type, [residual, ...parameters], options), residual];
    const [normed, , , sum] = this.graph
      .ops(`com.microsoft.Skip${type}`, [residual, update, ...parameters], [1, 0, 0, 1], options);
    return [normed, sum];
  }

  async #attention(index: number, layer: LayerShape, input: string): Promise<string> {
    const { graph } = this;
    const { headWidth } = this.#shape;
    const { heads, kvHeads } = layer;
    const block = `blk.${index}`;
    const [queries, keys, values] = await this.#project(block, layer, input);
    this.#cells.push(keys, values);
    const cached = (kind: string) =>
      graph.input(`${kind}.${index}`, "float32", ["C", kvHeads, headWidth]);

    // transBatch reads [tokens, heads, width] as [heads, tokens, width] in place.
    const score = (against: string) =>
      graph.op("com.microsoft.FusedMatMul", [queries, against], {
        transBatchA: 1,
        transBatchB: 1,
        transB: 1,
        alpha: { float: headWidth ** -0.5 },
      });
    const mix = (shares: string, from: string) =>
      graph.op("com.microsoft.FusedMatMul", [shares, from], { transBatchB: 1 });
    const scores = graph.op("Concat", [score(cached("keys")), score(keys)], { axis: 2 });
    const masked = graph.op("Add", [scores, `mask.${layer.windowTokens ?? 0}`]);
    const [old, fresh] = graph.ops("Split", [graph.op("Softmax", [masked]), "split"], 2, {
      axis: 2,
    });
    let mixed = graph.op("Add", [mix(old, cached("values")), mix(fresh, values)]);
    if (heads > kvHeads) mixed = this.#reshape(mixed, kvHeads, -1, heads / kvHeads * headWidth);
    const byToken = graph.op("Transpose", [mixed], { perm: [1, 0, 2] });
    const merged = this.#reshape(byToken, 1, -1, heads * headWidth);
    return await this.#linear(merged, { name: `${block}.attn_output` });
  }

  /** Queries [T × group, kvHeads, headWidth]; keys and values [T, kvHeads, headWidth]. */
  async #project(block: string, { heads, kvHeads }: LayerShape, input: string): Promise<string[]> {
    const { graph } = this;
    const { headWidth, family, rope, normEpsilon } = this.#shape;
    // Queries that share a key head become extra rows for it, so the cache is read once.
    const rowOrder = Array.from({ length: heads * headWidth }, (_, row) => {
      const slot = Math.floor(row / headWidth);
      const head = slot % kvHeads * (heads / kvHeads) + Math.floor(slot / kvHeads);
      return head * headWidth + row % headWidth;
    });
    const fused = await this.#linear(
      input,
      { name: `${block}.attn_q`, rowOrder },
      { name: `${block}.attn_k` },
      { name: `${block}.attn_v` },
    );
    const byHead = this.#reshape(fused, -1, heads + 2 * kvHeads, headWidth);
    const parts = graph.ops("Split", [byHead, graph.integers(heads, kvHeads, kvHeads)], 3, {
      axis: 1,
    });
    for (const [i, name] of ["attn_q", "attn_k"].entries()) {
      if (FAMILIES[family].qkNorm) {
        const gain = this.file.vector({ name: `${block}.${name}_norm.weight` });
        const options = { epsilon: { float: normEpsilon } };
        parts[i] = graph.op("SimplifiedLayerNormalization", [parts[i], gain], options);
      }
      if (rope) {
        // Token t reads row t of cos and sin, which the engine computes for its position.
        const flat = this.#reshape(parts[i], 1, -1, (i ? kvHeads : heads) * headWidth);
        const turned = graph.op("com.microsoft.RotaryEmbedding", [
          flat,
          graph.integers(0),
          "cos",
          "sin",
        ]);
        parts[i] = this.#reshape(turned, -1, kvHeads, headWidth);
      }
    }
    return parts;
  }

  async #mlp(block: string, { mlpWidth }: LayerShape, input: string): Promise<string> {
    const { graph } = this;
    const up = { name: `${block}.ffn_up` };
    let hidden: string;
    if (FAMILIES[this.#shape.family].mlp === "gelu") {
      hidden = graph.op("com.microsoft.FastGelu", [await this.#linear(input, up)]);
    } else {
      const both = await this.#linear(input, { name: `${block}.ffn_gate` }, up);
      const [gate, value] = graph.ops("Split", [both, graph.integers(mlpWidth, mlpWidth)], 2, {
        axis: 2,
      });
      // QuickGelu is x · sigmoid(alpha · x), so this is SiLU in one node.
      const opened = graph.op("com.microsoft.QuickGelu", [gate], { alpha: { float: 1 } });
      hidden = graph.op("Mul", [opened, value]);
    }
    return await this.#linear(hidden, { name: `${block}.ffn_down` });
  }

  #reshape(value: string, ...dims: number[]): string {
    return this.graph.op("Reshape", [value, this.graph.integers(...dims)]);
  }
}
