import { join } from "node:path";
import type { Attention, LinearSpec, Mlp, NormSpec } from "../../model/block.ts";
import { modelSpec, type Shape } from "../../model/transformer.ts";
import type { Weights } from "../../model/weights.ts";
import { GRAPH_FILE, paddedHeadWidth, WEIGHTS_FILE } from "./format.ts";
import { Graph } from "../../base/onnx_graph.ts";
import { pairedOrder, ropeInputs, ropesOf } from "./rotation.ts";
import { type StoredMatrix, WeightFile } from "./weight_file.ts";

/**
 * Writes the graph of one run over B sequences, with S new tokens each. B or S must be 1.
 *
 * Inputs: `tokens` [B, S]; `positions` [B, S], or `cos` and `sin` [C, headWidth / 2],
 * with `cos.1` and so on where layers rotate differently;
 * `keys.L` and `values.L` [B, kvHeads, C, headWidth], with room for C tokens; `last` [B], the
 * position of each sequence's last new token; `total`, the greatest of those plus one; `rows` [R],
 * the new tokens that get logits.
 * Outputs: `logits` [B, R, vocab]; `next.keys.L` and `next.values.L`, which are to be given the
 * memory of their inputs, so that the cache is extended in place.
 */
export async function writeOnnx(folder: string, weights: Weights): Promise<void> {
  const graph = new Graph();
  using file = await Deno.create(join(folder, WEIGHTS_FILE));
  await new StepGraph(graph, new WeightFile(file, graph, weights), weights).build();
  await Deno.writeFile(join(folder, GRAPH_FILE), graph.encode());
}

class StepGraph {
  #shape: Shape;

  constructor(private graph: Graph, private file: WeightFile, private weights: Weights) {
    this.#shape = weights.shape;
  }

  async build(): Promise<void> {
    const { graph, file } = this;
    const { embedding, sublayers, outputNorm, head: headSpec } = modelSpec(this.#shape);
    graph.input("last", "int32", ["B"]);
    graph.input("total", "int32", [1]);
    const table = await file.matrix(embedding);
    let residual = await this.#embed(table);
    let update = "";
    for (const sublayer of sublayers) {
      let normed: string;
      [normed, residual] = this.#addAndNorm(sublayer.norm!, residual, update);
      const hidden = sublayer.kind === "mlp"
        ? await this.#mlp(sublayer, normed)
        : await this.#attention(sublayer as Attention, normed);
      update = await this.#linear(hidden, [sublayer.output]);
      if (sublayer.postNorm) [update] = this.#addAndNorm(sublayer.postNorm, update);
    }
    const [normed] = this.#addAndNorm(outputNorm, residual, update);
    const wanted = graph.op("Gather", [normed, graph.input("rows", "int32")], { axis: 1 });
    const head = headSpec === embedding ? table : await file.matrix(headSpec);
    graph.output("logits", this.#multiply(wanted, head, ""));
  }

  async #embed(table: StoredMatrix): Promise<string> {
    const { graph } = this;
    const { width } = this.#shape;
    const { positions: learned, embeddingScale } = modelSpec(this.#shape);
    const tokens = graph.input("tokens", "int32", ["B", "S"]);
    let rows = this.#lookUp(table, tokens);
    const restore = this.weights.embeddingRestore;
    if (restore) {
      rows = graph.op("Mul", [rows, graph.constant("float32", [width], restore.scale)]);
      rows = graph.op("Add", [rows, graph.constant("float32", [width], restore.shift)]);
    }
    if (embeddingScale !== 1) {
      rows = graph.op("Mul", [
        rows,
        graph.constant("float32", [1], Float32Array.of(embeddingScale)),
      ]);
    }
    if (!learned) {
      const names = ropesOf(this.#shape).flatMap((rope) => ropeInputs(this.#shape, rope));
      for (const name of names) graph.input(name, "float32");
      return rows;
    }
    const positions = await this.file.matrix(learned);
    const places = graph.input("positions", "int32", ["B", "S"]);
    return graph.op("Add", [rows, this.#lookUp(positions, places)]);
  }

  #lookUp({ rows, columns, data, quantized }: StoredMatrix, indices: string): string {
    const { graph } = this;
    if (!quantized) {
      return graph.op("Gather", [graph.constant("float32", [rows, columns], data), indices]);
    }
    const { bits, blockSize, blocks, scales } = quantized;
    const codes = graph.constant("uint8", [rows, blocks * blockSize * bits / 8], data);
    const found = graph.op("com.microsoft.GatherBlockQuantized", [codes, indices, scales], {
      bits,
      block_size: blockSize,
      gather_axis: 0,
      quantize_axis: 1,
    });
    if (blocks * blockSize === columns) return found;
    return graph.op("Slice", [found, ...[0, columns, -1].map((each) => graph.integers(each))]);
  }

  #multiply(input: string, { rows, columns, data, quantized }: StoredMatrix, bias: string): string {
    const { graph } = this;
    if (!quantized) {
      const matrix = graph.constant("float32", [rows, columns], data);
      const product = graph.op("com.microsoft.FusedMatMul", [input, matrix], { transB: 1 });
      return bias ? graph.op("Add", [product, bias]) : product;
    }
    const { bits, blockSize, blocks, scales } = quantized;
    const codes = graph.constant("uint8", [rows, blocks, blockSize * bits / 8], data);
    return graph.op("com.microsoft.MatMulNBits", [input, codes, scales, "", "", bias], {
      K: columns,
      N: rows,
      bits,
      block_size: blockSize,
      // Activations become int8 too, which is what reaches the integer kernels.
      accuracy_level: 4,
    });
  }

  /** The outputs of all `linears`, end to end for each token. */
  async #linear(input: string, linears: LinearSpec[]): Promise<string> {
    const matrix = await this.file.matrix(...linears.map(({ weight }) => weight));
    return this.#multiply(input, matrix, this.file.vector(...linears.map(({ bias }) => bias)));
  }

  /** Gives the norm of `residual + update`, and that sum. */
  #addAndNorm(norm: NormSpec, residual: string, update = ""): [string, string] {
    const type = `${norm.type === "rms" ? "Simplified" : ""}LayerNormalization`;
    const parameters = [norm.weight, norm.bias].filter(Boolean).map((spec) =>
      this.file.scaledVector(norm.factor ?? 1, spec)
    );
    const options = { epsilon: { float: this.#shape.normEpsilon } };
    if (!update) return [this.graph.op(type, [residual, ...parameters], options), residual];
    const [normed, , , sum] = this.graph
      .ops(`com.microsoft.Skip${type}`, [residual, update, ...parameters], [1, 0, 0, 1], options);
    return [normed, sum];
  }

  async #attention(attention: Attention, input: string): Promise<string> {
    const { graph } = this;
    const { layer, heads, kvHeads, headWidth, rope, scale, windowTokens } = attention;
    const padded = paddedHeadWidth(this.#shape);
    const planes = [`keys.${layer}`, `values.${layer}`];
    const [mixed, ...extended] = graph.ops(
      "com.microsoft.GroupQueryAttention",
      [
        this.#resized(
          this.#paired(attention, await this.#project(attention, input)),
          headWidth,
          padded,
        ),
        "",
        "",
        ...planes.map((name) => graph.input(name, "float32", ["B", kvHeads, "C", padded])),
        "last",
        "total",
        ...rope ? ropeInputs(this.#shape, rope) : [],
      ],
      3,
      {
        num_heads: heads,
        kv_num_heads: kvHeads,
        scale: { float: scale },
        do_rotary: rope ? 1 : 0,
        local_window_size: windowTokens ?? -1,
      },
    );
    planes.forEach((name, i) => graph.output(`next.${name}`, extended[i]));
    return this.#resized(mixed, padded, headWidth);
  }

  /** Queries, keys and values, end to end for each token. */
  async #project(attention: Attention, input: string): Promise<string> {
    const { graph } = this;
    const { inputs, heads, kvHeads, headWidth, headNorms } = attention;
    const fused = await this.#linear(input, inputs);
    if (!headNorms.length) return fused;
    const byHead = this.#reshape(fused, 0, 0, -1, headWidth);
    const parts = graph.ops("Split", [byHead, graph.integers(heads, kvHeads, kvHeads)], 3, {
      axis: 2,
    });
    headNorms.forEach((norm, i) => [parts[i]] = this.#addAndNorm(norm, parts[i]));
    return this.#reshape(graph.op("Concat", parts, { axis: 2 }), 0, 0, -1);
  }

  /** Reorders each head of the queries and keys alike, which leaves their products as they were. */
  #paired({ heads, kvHeads, headWidth, rope }: Attention, projected: string): string {
    if (!rope?.width) return projected;
    const [order, rotated] = [pairedOrder(headWidth, rope.width), (heads + kvHeads) * headWidth];
    const channels = Array.from(
      { length: rotated + kvHeads * headWidth },
      (_, at) => at < rotated ? at - at % headWidth + order[at % headWidth] : at,
    );
    return this.graph.op("Gather", [projected, this.graph.integers(...channels)], { axis: 2 });
  }

  /** Pads or cuts every head. Rotation pairs a head's halves, so each half changes on its own. */
  #resized(heads: string, from: number, to: number): string {
    if (from === to) return heads;
    const parts = this.#shape.rope ? 2 : 1;
    const pads = this.graph.integers(0, 0, 0, 0, 0, 0, 0, (to - from) / parts);
    const resized = this.graph.op("Pad", [this.#reshape(heads, 0, 0, -1, from / parts), pads]);
    return this.#reshape(resized, 0, 0, -1);
  }

  async #mlp({ inputs, activation, gated, hiddenWidth }: Mlp, input: string): Promise<string> {
    const { graph } = this;
    const widened = await this.#linear(input, inputs);
    const [first, up] = gated
      ? graph.ops("Split", [widened, graph.integers(hiddenWidth, hiddenWidth)], 2, { axis: 2 })
      : [widened];
    const activated = graph[activation](first);
    return gated ? graph.op("Mul", [activated, up]) : activated;
  }

  #reshape(value: string, ...dims: number[]): string {
    return this.graph.op("Reshape", [value, this.graph.integers(...dims)]);
  }
}
