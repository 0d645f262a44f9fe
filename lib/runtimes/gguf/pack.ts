// Lays out Lathe's own rounding in ggml's block formats, as ggml-common.h defines them.
import { type Blocks, SUPERBLOCK } from "../../model/weights.ts";
import { byteCount, type GgmlType } from "./types.ts";

/**
 * Some bits of each code, from bit `shift` up. A byte holds those of codes that lie `apart`, the
 * first in its lowest bits.
 */
type Plane = [offset: number, bits: number, shift: number, apart: number];

/** A block's scales and mins, as whole numbers of their units where it has such. */
type Header = (to: DataView, at: number, scales: Float32Array, mins: Float32Array) => void;

interface BlockFormat {
  planes: Plane[];
  /** Where the f16 scale, or unit of scales, lies. That of the mins follows it. */
  scaleOffset: number;
  header?: Header;
}

/** Eight scales and mins of 6 bits in 12 bytes. The last four lend their top bits to the first. */
const sixBitPairs: Header = (to, at, scales, mins) => {
  for (let i = 0; i < 4; i++) {
    to.setUint8(at + 4 + i, scales[i] | scales[i + 4] >> 4 << 6);
    to.setUint8(at + 8 + i, mins[i] | mins[i + 4] >> 4 << 6);
    to.setUint8(at + 12 + i, scales[i + 4] & 15 | mins[i + 4] << 4);
  }
};

const FORMATS: Record<string, BlockFormat> = {
  Q4_0: { planes: [[2, 4, 0, 16]], scaleOffset: 0 },
  IQ4_NL: { planes: [[2, 4, 0, 16]], scaleOffset: 0 },
  Q4_1: { planes: [[4, 4, 0, 16]], scaleOffset: 0 },
  Q5_0: { planes: [[2, 1, 4, 1], [6, 4, 0, 16]], scaleOffset: 0 },
  Q5_1: { planes: [[4, 1, 4, 1], [8, 4, 0, 16]], scaleOffset: 0 },
  Q8_0: { planes: [[2, 8, 0, 32]], scaleOffset: 0 },
  Q2_K: {
    planes: [[16, 2, 0, 32]],
    scaleOffset: 80,
    header(to, at, scales, mins) {
      for (let i = 0; i < 16; i++) to.setUint8(at + i, scales[i] | mins[i] << 4);
    },
  },
  Q3_K: {
    planes: [[0, 1, 2, 32], [32, 2, 0, 32]],
    scaleOffset: 108,
    header(to, at, scales) {
      for (let i = 0; i < 8; i++) to.setUint8(at + 96 + i, scales[i] & 15 | scales[i + 8] << 4);
      let tops = 0;
      for (let i = 0; i < 16; i++) tops |= scales[i] + 32 >> 4 << 8 * (i % 4) + 2 * (i >> 2);
      to.setInt32(at + 104, tops, true);
    },
  },
  Q4_K: { planes: [[16, 4, 0, 32]], scaleOffset: 0, header: sixBitPairs },
  Q5_K: { planes: [[16, 1, 4, 32], [48, 4, 0, 32]], scaleOffset: 0, header: sixBitPairs },
  Q6_K: {
    planes: [[0, 4, 0, 64], [128, 2, 4, 32]],
    scaleOffset: 208,
    header(to, at, scales) {
      for (let i = 0; i < 16; i++) to.setInt8(at + 192 + i, scales[i]);
    },
  },
  IQ4_XS: {
    planes: [[8, 4, 0, 16]],
    scaleOffset: 0,
    header(to, at, scales) {
      let [tops, nibbles] = [0, 0];
      for (let i = 0; i < 8; i++) {
        tops |= scales[i] + 32 >> 4 << 2 * i;
        nibbles |= (scales[i] & 15) << 4 * i;
      }
      to.setUint16(at + 2, tops, true);
      to.setInt32(at + 4, nibbles, true);
    },
  },
};

export function pack(blocks: Blocks, type: GgmlType): Uint8Array {
  const { bits, blockSize, codes, scales, mins, scaleUnits, minUnits } = blocks;
  const { planes = [], scaleOffset, header } = FORMATS[type.name] ?? {};
  const heldBits = planes.reduce((sum, [, bits]) => sum + bits, 0);
  if (bits !== heldBits || (scaleUnits ? SUPERBLOCK : blockSize) !== type.blockSize) {
    throw new RangeError(`${type.name} cannot hold ${bits} bits in blocks of ${blockSize}`);
  }
  const to = new DataView(new ArrayBuffer(byteCount(type, codes.length)));
  // Below 8 bits a signed code is stored as an unsigned one, which its top bit flipped makes it.
  const flip = bits === 8 || mins ? 0 : 1 << bits - 1;
  for (const plane of planes) packPlane(to, type, codes, plane, flip);

  const parts = type.blockSize / blockSize;
  const [ownScales, ownMins] = [new Float32Array(parts), new Float32Array(parts)];
  for (let block = 0, at = 0; at < to.byteLength; block++, at += type.blockBytes) {
    to.setFloat16(at + scaleOffset, (scaleUnits ?? scales)[block], true);
    // The older types add their min, and the K-quants subtract theirs.
    if (mins) to.setFloat16(at + scaleOffset + 2, minUnits ? minUnits[block] : -mins[block], true);
    if (!scaleUnits) continue;
    for (let i = 0; i < parts; i++) {
      ownScales[i] = Math.round(scales[block * parts + i] / scaleUnits[block]) || 0;
      if (minUnits) ownMins[i] = Math.round(mins![block * parts + i] / minUnits[block]) || 0;
    }
    header!(to, at, ownScales, ownMins);
  }
  return new Uint8Array(to.buffer);
}

/** Works on four codes at a time, each in its byte of a word. */
function packPlane(
  to: DataView,
  { blockSize, blockBytes }: GgmlType,
  codes: Int8Array,
  [offset, bits, shift, apart]: Plane,
  flip: number,
): void {
  const from = new DataView(codes.buffer, codes.byteOffset, codes.length);
  const [mask, flips] = [(2 ** bits - 1) * 0x01010101 | 0, flip * 0x01010101];
  const run = apart * 8 / bits;
  for (let first = 0, at = offset; first < codes.length; at += blockBytes - blockSize * bits / 8) {
    for (const end = first + blockSize; first < end; first += run, at += apart) {
      for (let i = 0; i < apart; i += 4) {
        let word = 0;
        for (let place = 0, code = first + i; place < 8; place += bits, code += apart) {
          // Neighbours share a byte only in the fifth bits of the older types.
          const four = apart === 1 ? codes[code] : from.getInt32(code, true);
          word |= ((four ^ flips) >> shift & mask) << place;
        }
        if (apart === 1) to.setUint8(at, word);
        else to.setInt32(at + i, word, true);
      }
    }
  }
}
