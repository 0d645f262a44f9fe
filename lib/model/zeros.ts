// Finds the zeros that an unfinished download leaves in a file of the right size.
import { InputError } from "../base/errors.ts";
import { readExactly } from "../base/files.ts";

export interface TensorBytes {
  name: string;
  path: string;
  offset: number;
  bytes: number;
  /** Zeros that are meant, as for a token that was never trained, come in runs of this size. */
  rowBytes: number;
}

/** A block of a file system. No writer leaves a smaller hole. */
const HOLE_BYTES = 4096;
const PIECE_BYTES = 2 ** 22;
/**
 * No model works with most of one of these at zero. Others may be: an added layer starts with its
 * output projections at zero, an adapter with lora_B, and Gemma's checkpoints with their norms.
 */
const VITAL = new RegExp(
  String
    .raw`(^(output|output_norm)|ln_f|lm_head|token_embd|embed_tokens|word_embeddings|wte|lora_A|` +
    String
      .raw`c_attn|c_fc|query|(attn_(q|k|v|qkv)|ffn_(up|gate))|\b(q|k|v|qkv|(gate_)?up|gate)_proj)` +
    String.raw`\.weight$`,
);

/** Reads every weight. */
export function refuseZeros(tensors: readonly TensorBytes[]): void {
  const buffer = new Uint8Array(PIECE_BYTES);
  for (const tensor of tensors.filter(({ name }) => !name.endsWith("bias"))) {
    const { name, path, bytes, rowBytes } = tensor;
    // The next row's first few weights may be zero by chance.
    const slack = Math.min(64, rowBytes / 16);
    const isWholeRows = (from: number, to: number) =>
      (rowBytes - from % rowBytes) % rowBytes <= slack && to % rowBytes <= slack;
    for (const [from, to] of zeroRuns(tensor, buffer)) {
      const isMeant = to - from < rowBytes ||
        (isWholeRows(from, to) && !(VITAL.test(name) && to - from > bytes / 2));
      if (isMeant) continue;
      throw new InputError(
        `${path} is damaged: ${to - from} bytes of ${name} are zeros, as an unfinished download ` +
          `or copy leaves them. Delete the file, and fetch it again`,
      );
    }
  }
}

/** The long runs of zero bytes, counted from the tensor's start. */
function* zeroRuns(
  { path, offset, bytes }: TensorBytes,
  buffer: Uint8Array,
): Generator<[from: number, to: number]> {
  using file = Deno.openSync(path);
  const least = Math.min(HOLE_BYTES, Math.ceil(bytes / 2));
  let from = 0;
  for (let start = 0; start < bytes; start += buffer.length) {
    const piece = buffer.subarray(0, bytes - start);
    readExactly(file, offset + start, piece);
    for (let at = 0; at < piece.length; at++) {
      if (!piece[at]) continue;
      if (start + at - from >= least) yield [from, start + at];
      // No long run fits between two bytes that are this close, and are not zero.
      while (piece[at + least]) at += least;
      from = start + at + 1;
    }
  }
  if (bytes && bytes - from >= least) yield [from, bytes];
}
