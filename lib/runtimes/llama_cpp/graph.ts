// Runs a model of any architecture, and shows each step of its graph that reads a weight.
import { readCString } from "../../base/c_struct.ts";
import { usableThreads } from "../../host/limits.ts";
import { type Matrix, matrix } from "../../math/matrix.ts";
import type { GgufFile } from "../gguf/file.ts";
import { requireLlamaCppHeeds } from "../gguf/foreign_keys.ts";
import { ggmlType } from "../gguf/types.ts";
import { CONTEXT_PARAMS, TENSOR_OFFSETS, TENSOR_SOURCES } from "./abi.ts";
import { Batch } from "./batch.ts";
import { libraryFile, mainBuildFolder } from "./binaries.ts";
import { blockingDecoder } from "./blocking_decoder.ts";
import { STEP_TOKENS } from "./execution.ts";
import { loadModel, native, threadPool } from "./native.ts";
import { tryInChild } from "./trial.ts";

/** A node of the graph that reads one of the file's tensors. It lasts only while it is shown. */
export interface WeightUse {
  name: string;
  /** `product` includes experts. `other` is any use for which the tensor's type must stay. */
  kind: "product" | "lookup" | "other";
  /** Equal for products that read the same input. */
  inputId: bigint;
  /** A copy of a product's input, and which of its rows belong to the first token. */
  input(): { rows: Matrix; isFirst(row: number): boolean };
  /** The node's result, with a row for each of the input's. Later nodes see any change to it. */
  output(): Matrix;
}

export interface Watcher {
  wants(use: WeightUse): boolean;
  /** Called once the node is computed. `stop` skips the rest of the graph. */
  see?(use: WeightUse): "stop" | void;
}

export interface Graph extends Disposable {
  /**
   * Runs up to `STEP_TOKENS` tokens as a new sequence. It blocks, since the watcher runs on this
   * thread. Gives each token's logits, as a view that lasts until the next run.
   */
  run(tokens: readonly number[], watcher?: Watcher): Promise<Matrix>;
}

/** With less work than this each, threads would mostly wait for each other. */
const BYTES_PER_THREAD = 2 ** 23;
const CALLBACK = { parameters: ["pointer", "bool", "pointer"], result: "bool" } as const;
const KINDS: Record<string, WeightUse["kind"]> = {
  MUL_MAT: "product",
  MUL_MAT_ID: "product",
  GET_ROWS: "lookup",
};

/** Takes a file from `openTriedGguf`. It is mapped, so it may be larger than memory. */
export async function openGraph(file: GgufFile): Promise<Graph> {
  const lib = native();
  using stack = new DisposableStack();
  requireLlamaCppHeeds(file);
  const model = await loadModel(lib, file.paths, { mapped: true });
  if (!model) {
    await tryInChild(file, "weights");
    throw new Error(`llama.cpp cannot load ${file.paths[0]}: LATHE_DEBUG=1 shows its log`);
  }
  stack.defer(() => lib.llama_model_free(model));

  const names = new Set(file.tensors.map(({ name }) => name));
  let watcher: Watcher | undefined;
  let failure: unknown;
  const callback = new Deno.UnsafeCallback(CALLBACK, (node, asks) => {
    // An exception must not unwind through llama.cpp.
    try {
      const wanted = watcher && !failure
        ? usesIn(new Tensor(node!), names).filter(watcher.wants)
        : [];
      return asks ? wanted.length > 0 : wanted.every((use) => watcher!.see?.(use) !== "stop");
    } catch (error) {
      failure = error;
      return false;
    }
  });
  stack.defer(() => callback.close());
  const threads = Math.min(usableThreads(), Math.ceil(file.bytes / BYTES_PER_THREAD));
  const { pool } = stack.use(threadPool(lib, threads));
  const params = CONTEXT_PARAMS.fill({
    n_ctx: STEP_TOKENS,
    n_batch: STEP_TOKENS,
    n_ubatch: STEP_TOKENS,
    n_threads: threads,
    n_threads_batch: threads,
    cb_eval: callback.pointer,
  }, lib.llama_context_default_params());
  const context = await lib.llama_init_from_model(model, params);
  if (!context) throw new Error(`Not enough memory for llama.cpp to run ${file.paths[0]}`);
  stack.defer(() => lib.llama_free(context));
  lib.llama_attach_threadpool(context, pool, pool);

  const vocabSize = lib.llama_vocab_n_tokens(lib.llama_model_get_vocab(model));
  const decoder = blockingDecoder(libraryFile(mainBuildFolder(), "llama"), context);
  const batch = new Batch(STEP_TOKENS);
  const resources = stack.move();
  return {
    async run(tokens, given) {
      [watcher, failure] = [given, undefined];
      lib.llama_memory_seq_rm(lib.llama_get_memory(context), 0, -1, -1);
      // The last layer computes only the tokens that get logits.
      const run = { sequence: 0, start: 0, tokens, logitRows: tokens.length };
      const status = await decoder.decode(batch.fill([run]));
      if (failure) throw failure;
      if (status) throw new Error(`llama.cpp failed to run ${file.paths[0]} (status ${status})`);
      const logits = floatsAt(lib.llama_get_logits(context)!, tokens.length * vocabSize);
      return matrix(tokens.length, vocabSize, logits);
    },
    [Symbol.dispose]: () => resources.dispose(),
  };
}

function usesIn(node: Tensor, names: ReadonlySet<string>): WeightUse[] {
  const sources = node.sources();
  return sources.flatMap((source, index) => {
    const name = source?.name();
    if (!name || !names.has(name)) return [];
    const [op, input] = [node.op(), sources[1]!];
    const kind = index === 0 && KINDS[op] || "other";
    const isPlain = node.isFloats() && (kind !== "product" || input.isFloats());
    return {
      name,
      kind: isPlain ? kind : "other",
      inputId: input?.address,
      input() {
        const [, inner, outer] = input.sizes();
        const isFirst = op === "MUL_MAT_ID"
          ? (row: number) => Math.floor(row / inner) % outer === 0
          : (row: number) => row % inner === 0;
        return { rows: input.copy(), isFirst };
      },
      output: () => node.view(),
    };
  });
}

function floatsAt(pointer: Deno.PointerObject, count: number): Float32Array {
  return new Float32Array(Deno.UnsafePointerView.getArrayBuffer(pointer, 4 * count));
}

const F32 = ggmlType("F32").id;

/** A `ggml_tensor` in the host's memory. */
class Tensor {
  readonly address: bigint;
  readonly #fields: Deno.UnsafePointerView;

  constructor(pointer: Deno.PointerObject) {
    this.address = Deno.UnsafePointer.value(pointer);
    this.#fields = new Deno.UnsafePointerView(pointer);
  }

  name(): string {
    return readCString(native().ggml_get_name(this.#fields.pointer));
  }

  op(): string {
    return readCString(native().ggml_op_name(this.#fields.getInt32(TENSOR_OFFSETS.op)));
  }

  sources(): (Tensor | null)[] {
    return Array.from({ length: TENSOR_SOURCES }, (_, index) => {
      const pointer = this.#fields.getPointer(TENSOR_OFFSETS.src + 8 * index);
      return pointer && new Tensor(pointer);
    });
  }

  /** Innermost first. */
  sizes(): number[] {
    return this.#four(TENSOR_OFFSETS.ne);
  }

  isFloats(): boolean {
    return this.#fields.getInt32(TENSOR_OFFSETS.type) === F32 &&
      this.#four(TENSOR_OFFSETS.nb)[0] === 4;
  }

  /** Only for the result of a product or a look-up, whose rows lie end to end. */
  view(): Matrix {
    const [columns, ...outer] = this.sizes();
    const rows = outer[0] * outer[1] * outer[2];
    return matrix(rows, columns, floatsAt(this.#data(), rows * columns));
  }

  copy(): Matrix {
    const [columns, ...outer] = this.sizes();
    const [, ...strides] = this.#four(TENSOR_OFFSETS.nb);
    const result = matrix(outer[0] * outer[1] * outer[2], columns);
    const data = new Deno.UnsafePointerView(this.#data());
    for (let row = 0; row < result.rows; row++) {
      const offset = row % outer[0] * strides[0] +
        Math.floor(row / outer[0]) % outer[1] * strides[1] +
        Math.floor(row / outer[0] / outer[1]) * strides[2];
      const into = result.values.subarray(row * columns, (row + 1) * columns);
      data.copyInto(into as Float32Array<ArrayBuffer>, offset);
    }
    return result;
  }

  #data(): Deno.PointerObject {
    return native().ggml_get_data(this.#fields.pointer)!;
  }

  #four(offset: number): number[] {
    return [0, 8, 16, 24].map((at) => Number(this.#fields.getBigInt64(offset + at)));
  }
}
