import protos from "onnx-proto";
import type { onnx as Onnx } from "onnx-proto";
import { bytesOf } from "./files.ts";

const { onnx } = protos;

/** `TensorProto.DataType` in onnx.proto. */
const DATA_TYPES = { float32: 1, uint8: 2, int8: 3, int32: 6, int64: 7, float16: 10 };
export type DataType = keyof typeof DATA_TYPES;

/** A bare number is an integer. */
type Attribute = number | number[] | string | { float: number };

/** Where a weight's bytes lie, in a file beside the graph. */
export interface External {
  location: string;
  offset: number;
  length: number;
}

/** Builds an ONNX graph. Values are passed around by name. */
export class Graph {
  #nodes: Onnx.INodeProto[] = [];
  #constants: Onnx.ITensorProto[] = [];
  #inputs: Onnx.IValueInfoProto[] = [];
  #outputs: Onnx.IValueInfoProto[] = [];
  #names = 0;

  static decode(bytes: Uint8Array): Graph {
    const { node, initializer, input, output } = onnx.ModelProto.decode(bytes).graph!;
    const graph = new Graph();
    [graph.#nodes, graph.#constants] = [node!, initializer!];
    [graph.#inputs, graph.#outputs] = [input!, output!];
    // Names count up, and no node has more outputs than this.
    graph.#names = initializer!.length + 4 * node!.length;
    return graph;
  }

  /** An empty graph to which this one can be appended, since their names will not clash. */
  emptySibling(): Graph {
    const graph = new Graph();
    graph.#names = this.#names;
    return graph;
  }

  /** Adds the nodes of `other`, which then read these values in place of their inputs. */
  append(other: Graph, fed: Record<string, string>): void {
    for (const node of other.#nodes) {
      this.#nodes.push({ ...node, input: node.input!.map((name) => fed[name] ?? name) });
    }
    this.#constants.push(...other.#constants);
  }

  /** Gives the file beside the graph another name. */
  moveWeights(location: string): void {
    const entries = this.#constants.flatMap(({ externalData }) => externalData ?? []);
    for (const entry of entries.filter(({ key }) => key === "location")) entry.value = location;
  }

  /** A string among `dims` is a size that varies. Without `dims`, any shape is taken. */
  input(name: string, type: DataType, dims?: (number | string)[]): string {
    this.#inputs.push(valueInfo(name, type, dims));
    return name;
  }

  /** Call this last for a value: it renames it in the nodes so far. */
  output(
    name: string,
    value: string,
    type: DataType = "float32",
    dims?: (number | string)[],
  ): void {
    const rename = (names: string[]) => names.map((each) => each === value ? name : each);
    for (const node of this.#nodes) {
      node.input = rename(node.input!);
      node.output = rename(node.output!);
    }
    this.#outputs.push(valueInfo(name, type, dims));
  }

  constant(type: DataType, dims: number[], data: ArrayBufferView | External): string {
    const name = `c${this.#names++}`;
    const contents = ArrayBuffer.isView(data) ? { rawData: bytesOf(data) } : {
      dataLocation: onnx.TensorProto.DataLocation.EXTERNAL,
      externalData: Object.entries(data).map(([key, value]) => ({ key, value: String(value) })),
    };
    this.#constants.push({ name, dataType: DATA_TYPES[type], dims, ...contents });
    return name;
  }

  /** A list of sizes or axes, as Reshape and Split take them. */
  integers(...values: number[]): string {
    return this.constant("int64", [values.length], BigInt64Array.from(values, BigInt));
  }

  /** The tanh approximation. */
  gelu(x: string): string {
    return this.op("com.microsoft.FastGelu", [x]);
  }

  /** QuickGelu is x · sigmoid(alpha · x), so this is SiLU in one node. */
  silu(x: string): string {
    return this.op("com.microsoft.QuickGelu", [x], { alpha: { float: 1 } });
  }

  /** Adds a node with one output. ONNX Runtime's own operators are named `com.microsoft.X`. */
  op(type: string, inputs: string[], attributes: Record<string, Attribute> = {}): string {
    return this.ops(type, inputs, 1, attributes)[0];
  }

  /**
   * Adds a node with several outputs: their count, or 1 for each that is wanted and 0 for each that
   * is not. An empty name among `inputs` skips an optional one.
   */
  ops(
    type: string,
    inputs: string[],
    outputs: number | (0 | 1)[],
    attributes: Record<string, Attribute> = {},
  ): string[] {
    const dot = type.lastIndexOf(".");
    const opType = type.slice(dot + 1);
    const wanted = Array.isArray(outputs) ? outputs : new Array(outputs).fill(1);
    const output = wanted.map((used) => used ? `${opType}${this.#names++}` : "");
    this.#nodes.push({
      name: output[0],
      opType,
      domain: type.slice(0, Math.max(0, dot)),
      input: inputs,
      output,
      attribute: Object.entries(attributes).map(([name, value]) => ({ name, ...attribute(value) })),
    });
    return [...output];
  }

  encode(): Uint8Array {
    return onnx.ModelProto.encode({
      irVersion: 10,
      producerName: "lathe",
      opsetImport: [{ domain: "", version: 21 }, { domain: "com.microsoft", version: 1 }],
      graph: {
        name: "lathe",
        node: this.#nodes,
        initializer: this.#constants,
        input: this.#inputs,
        output: this.#outputs,
      },
    }).finish();
  }
}

function valueInfo(name: string, type: DataType, dims?: (number | string)[]): Onnx.IValueInfoProto {
  const dim = dims?.map((size) =>
    typeof size === "string" ? { dimParam: size } : { dimValue: size }
  );
  return { name, type: { tensorType: { elemType: DATA_TYPES[type], shape: dim && { dim } } } };
}

function attribute(value: Attribute): Onnx.IAttributeProto {
  const { INT, INTS, STRING, FLOAT } = onnx.AttributeProto.AttributeType;
  if (typeof value === "number") return { type: INT, i: value };
  if (typeof value === "string") return { type: STRING, s: new TextEncoder().encode(value) };
  return Array.isArray(value) ? { type: INTS, ints: value } : { type: FLOAT, f: value.float };
}
