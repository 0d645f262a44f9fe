// ONNX Runtime's C API. Its Node binding copies every output, so a cache cannot be kept in place.
import { Buffer } from "node:buffer";
import { readdirSync } from "node:fs";
import { dirname, join } from "node:path";
import process from "node:process";
import { fileURLToPath } from "node:url";
import { onDemand } from "../../base/packages.ts";
import "../../host/no_telemetry.ts";

// Fetches the package that has the library, and does not load its Node binding.
await import(`${onDemand("onnxruntime-node")}/package.json`, { with: { type: "json" } });

const API_VERSION = 21;
const LOG_FATAL = 4;
const OPTIMIZE_BASIC = 1;
/** Long enough to span the sampling between two steps. */
const SPIN_US = 1000;

/** Places in `OrtApi` (onnxruntime_c_api.h), to which entries are only ever added at the end. */
const FUNCTIONS = {
  GetErrorMessage: [2, ["pointer"]],
  CreateEnv: [3, ["i32", "buffer", "buffer"]],
  CreateSession: [7, ["pointer", "buffer", "pointer", "buffer"]],
  Run: [9, ["pointer", "pointer", "buffer", "buffer", "usize", "buffer", "usize", "buffer"]],
  CreateSessionOptions: [10, ["buffer"]],
  DisableMemPattern: [17, ["pointer"]],
  SetSessionLogSeverityLevel: [22, ["pointer", "i32"]],
  SetSessionGraphOptimizationLevel: [23, ["pointer", "i32"]],
  SetIntraOpNumThreads: [24, ["pointer", "i32"]],
  CreateTensorWithDataAsOrtValue: [
    49,
    ["pointer", "buffer", "usize", "buffer", "usize", "i32", "buffer"],
  ],
  CreateCpuMemoryInfo: [69, ["i32", "i32", "buffer"]],
  ReleaseStatus: [93, ["pointer"]],
  ReleaseSession: [95, ["pointer"]],
  ReleaseValue: [96, ["pointer"]],
  ReleaseSessionOptions: [100, ["pointer"]],
  AddSessionConfigEntry: [130, ["pointer", "buffer", "buffer"]],
} as const;

type Name = keyof typeof FUNCTIONS;
type Api = Record<Name, (...values: unknown[]) => Deno.PointerValue>;

/** Memory that the runtime reads or writes where it lies. */
export type Tensor = [data: Float32Array | Int32Array, dims: number[]];

let shared: { api: Api; environment: Deno.PointerValue; cpu: Deno.PointerValue } | undefined;

/** A graph that is ready to run. A run blocks its thread. */
export class Session implements Disposable {
  #handle: Deno.PointerValue;

  constructor(path: string, threads: number) {
    const { environment, api } = shared ??= start();
    const options = create("CreateSessionOptions");
    try {
      call("SetIntraOpNumThreads", options, threads);
      // The graph is fused already, and a memory plan would be kept for every shape of a step.
      call("SetSessionGraphOptimizationLevel", options, OPTIMIZE_BASIC);
      call("DisableMemPattern", options);
      call("SetSessionLogSeverityLevel", options, LOG_FATAL);
      const entries = {
        "session.set_denormal_as_zero": 1,
        "session.intra_op.spin_duration_us": SPIN_US,
      };
      for (const [key, value] of Object.entries(entries)) {
        call("AddSessionConfigEntry", options, text(key), text(`${value}`));
      }
      this.#handle = create("CreateSession", environment, pathText(path), options);
    } finally {
      api.ReleaseSessionOptions(options);
    }
  }

  /** A tensor that is both an input and an output is updated in place. */
  bind(inputs: Record<string, Tensor>, outputs: Record<string, Tensor>): Binding {
    if (!this.#handle) throw new Error("The model has been unloaded");
    return new Binding(this.#handle, inputs, outputs);
  }

  [Symbol.dispose](): void {
    shared!.api.ReleaseSession(this.#handle);
    this.#handle = null;
  }
}

/** A run's arguments, made once. Change what the tensors hold, and run it again. */
export class Binding implements Disposable {
  /** These keep alive what the runtime holds only pointers to. */
  readonly #values = new Map<Tensor, Deno.PointerValue>();
  readonly #names: Uint8Array[] = [];
  readonly #arguments: unknown[];

  constructor(
    session: Deno.PointerValue,
    inputs: Record<string, Tensor>,
    outputs: Record<string, Tensor>,
  ) {
    const [inNames, inValues] = this.#lists(inputs);
    const [outNames, outValues] = this.#lists(outputs);
    const [inCount, outCount] = [inNames, outNames].map(({ length }) => BigInt(length));
    this.#arguments = [session, null, inNames, inValues, inCount, outNames, outCount, outValues];
  }

  run(): void {
    call("Run", ...this.#arguments);
  }

  [Symbol.dispose](): void {
    for (const value of this.#values.values()) shared!.api.ReleaseValue(value);
    this.#values.clear();
  }

  #lists(tensors: Record<string, Tensor>): BigUint64Array[] {
    const names = Object.keys(tensors).map(text);
    this.#names.push(...names);
    const values = Object.values(tensors).map((tensor) => {
      if (!this.#values.has(tensor)) this.#values.set(tensor, wrap(tensor));
      return this.#values.get(tensor)!;
    });
    return [names.map((name) => Deno.UnsafePointer.of(name)), values]
      .map((pointers) => BigUint64Array.from(pointers, Deno.UnsafePointer.value));
  }
}

function wrap([data, dims]: Tensor): Deno.PointerValue {
  // `TensorProto.DataType` in onnx.proto.
  const type = data instanceof Float32Array ? 1 : 6;
  const shape = BigInt64Array.from(dims, BigInt);
  const sizes = [BigInt(data.byteLength), shape, BigInt(dims.length)];
  return create("CreateTensorWithDataAsOrtValue", shared!.cpu, data, ...sizes, type);
}

function start(): NonNullable<typeof shared> {
  const entry = fileURLToPath(import.meta.resolve("onnxruntime-node"));
  const folder = join(dirname(entry), "..", "bin", "napi-v6", process.platform, process.arch);
  const file = readdirSync(folder).find((name) => /^(lib)?onnxruntime\./.test(name))!;
  const library = Deno.dlopen(join(folder, file), {
    OrtGetApiBase: { parameters: [], result: "pointer" },
  });
  const entryOf = (table: Deno.PointerValue, place: number, parameters: readonly string[]) => {
    const pointer = new Deno.UnsafePointerView(table!).getPointer(8 * place);
    const target = new Deno.UnsafeFnPointer(
      pointer as never,
      { parameters, result: "pointer" } as never,
    );
    return (target as unknown as { call: Api[Name] }).call.bind(target);
  };
  const table = entryOf(library.symbols.OrtGetApiBase(), 0, ["u32"])(API_VERSION);
  const api = Object.fromEntries(
    Object.entries(FUNCTIONS).map(([name, [place, types]]) => [name, entryOf(table, place, types)]),
  ) as Api;
  shared = { api, environment: null, cpu: null };
  const environment = create("CreateEnv", LOG_FATAL, text("lathe"));
  return { api, environment, cpu: create("CreateCpuMemoryInfo", 0, 0) };
}

function call(name: Name, ...values: unknown[]): void {
  const { api } = shared!;
  const status = api[name](...values);
  if (!status) return;
  const message = Deno.UnsafePointerView.getCString(api.GetErrorMessage(status)!);
  api.ReleaseStatus(status);
  throw new Error(message);
}

/** Calls a function whose last parameter receives a new object. */
function create(name: Name, ...values: unknown[]): Deno.PointerValue {
  const result = new BigUint64Array(1);
  call(name, ...values, result);
  return Deno.UnsafePointer.create(result[0]);
}

function text(value: string): Uint8Array<ArrayBuffer> {
  return new TextEncoder().encode(`${value}\0`);
}

function pathText(path: string): Uint8Array {
  return Buffer.from(`${path}\0`, process.platform === "win32" ? "utf16le" : "utf8");
}
