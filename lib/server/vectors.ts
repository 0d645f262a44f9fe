import { Buffer } from "node:buffer";

/** An embedding's values. Nine digits give back the same 32-bit float, in half the text. */
export function floatsOf(base64: string, { normalize = false } = {}): number[] {
  const values = new Float32Array(Uint8Array.from(Buffer.from(base64, "base64")).buffer);
  const length = normalize && Math.hypot(...values) || 1;
  return Array.from(values, (given) => {
    const value = given / length;
    const scale = 10 ** (8 - Math.floor(Math.log10(Math.abs(value))));
    return value && Math.round(value * scale) / scale;
  });
}
