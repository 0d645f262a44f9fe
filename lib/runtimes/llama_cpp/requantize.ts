import { dirname } from "node:path";
import { requireDiskSpace, writeAtomically } from "../../base/atomic.ts";
import { InputError } from "../../base/errors.ts";
import { usableThreads } from "../../host/limits.ts";
import { elementCount } from "../../model/transformer.ts";
import { QUANTIZE_PARAMS } from "./abi.ts";
import { precisionOf } from "../gguf/describe.ts";
import { precisionNamed, weightType } from "../gguf/format.ts";
import { native } from "./native.ts";
import { cString, pointerTo } from "../../base/c_struct.ts";
import { openTriedGguf } from "./trial.ts";

const SOURCES = ["f32", "f16", "bf16", "q8"];
const BUFFER_BYTES = 256 * 2 ** 20;

/** Whether a file of this precision is close enough to its weights to be rounded again. */
export function canRequantize(precision: string): boolean {
  return SOURCES.includes(precision);
}

export function requirePrecise(name: string, precision: string): void {
  if (!canRequantize(precision)) {
    throw new InputError(
      `${name} is ${precision}, and rounding it again would add to its error: ` +
        `start from a file in ${SOURCES.join(", ")}`,
    );
  }
}

/**
 * Writes one file at `to`, as llama-quantize would, from a file or splits of any architecture.
 * @param importance By tensor, a weight for each of its inputs.
 */
export async function requantizeGguf(
  from: string,
  to: string,
  precision: string,
  importance?: ReadonlyMap<string, Float32Array>,
): Promise<void> {
  const { type, fileType } = precisionNamed(precision);
  const file = await openTriedGguf(from);
  requirePrecise(from, precisionOf(file));
  const weights = file.tensors.reduce((sum, tensor) => sum + elementCount(tensor), 0);
  // One bit more than the main type covers the tensors that are kept more precise.
  await requireDiskSpace(dirname(to), weights * (weightType(type).bitsPerWeight + 1) / 8, to);
  // llama.cpp wants a run of weights for each expert.
  const entries = file.tensors.filter(({ name }) => importance?.has(name)).map(({ name, dims }) => {
    const runs = new Array(elementCount({ dims: dims.slice(0, -2) })).fill(importance!.get(name));
    return { name: cString(name), data: Float32Array.from(runs.flatMap((run) => [...run])) };
  });
  const address = (view: ArrayBufferView) => Deno.UnsafePointer.value(pointerTo(view));
  // An array of `llama_model_imatrix_data`, which a null name ends.
  const imatrix = BigUint64Array.from([
    ...entries.flatMap(({ name, data }) => [address(name), address(data), BigInt(data.length)]),
    ...[0n, 0n, 0n],
  ]);
  using _keptAlive = new DisposableStack();
  _keptAlive.adopt([entries, imatrix], () => {});
  const lib = native();
  const params = QUANTIZE_PARAMS.fill({
    nthread: usableThreads(),
    ftype: fileType,
    allow_requantize: true,
    imatrix: importance ? pointerTo(imatrix) : null,
    max_buf_size: BUFFER_BYTES,
  }, lib.llama_model_quantize_default_params());
  await writeAtomically(to, async (scratch) => {
    if (await lib.llama_model_quantize(cString(file.paths[0]), cString(scratch), params)) {
      throw new InputError(
        `llama.cpp cannot quantize ${from} to ${precision}: its weights hold NaN or infinity, or ` +
          `have a shape that the type cannot hold (LATHE_DEBUG=1 shows which)`,
      );
    }
  });
}
