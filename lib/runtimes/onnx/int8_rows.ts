/** A matrix as the block kernels store it: unsigned codes, and at 4 bits the low nibble first. */
export interface BlockMatrix {
  /** A multiple of 4. */
  rows: number;
  columns: number;
  bits: number;
  blockSize: number;
  codes: Uint8Array;
  scales: Float16Array;
}

/**
 * Gives a function that rounds a matrix again, with one scale a row and no code beyond `greatest`.
 * Its `values` are transposed, and last until the next call. This delays every start, so it reuses
 * its memory, works in fixed point, and writes four rows as one word.
 */
export function rowQuantizer(
  greatest: number,
): (matrix: BlockMatrix) => { values: Int8Array; rowScales: Float32Array } {
  let words = new Int32Array();
  return (matrix) => {
    const { rows, columns, bits, blockSize, codes } = matrix;
    const blocks = Math.ceil(columns / blockSize);
    const [rowBytes, wordCount] = [blocks * blockSize * bits >> 3, rows * blocks * blockSize / 4];
    const scales = new Float32Array(matrix.scales);
    const rowScales = new Float32Array(rows);
    const factors = new Int32Array(scales.length);
    for (let row = 0; row < rows; row++) {
      const [from, to] = [row * blocks, (row + 1) * blocks];
      let most = 0;
      for (let at = from; at < to; at++) most = Math.max(most, Math.abs(scales[at]));
      rowScales[row] = most * 2 ** (bits - 1) / greatest;
      for (let at = from; at < to; at++) factors[at] = 65536 * scales[at] / rowScales[row];
    }
    if (words.length < wordCount) words = new Int32Array(wordCount);
    for (let block = 0; block < blocks; block++) {
      fillBlock(words, codes, factors, rows, rowBytes, blocks, block, blockSize, bits);
    }
    return { values: new Int8Array(words.buffer, 0, rows * columns), rowScales };
  };
}

function fillBlock(
  words: Int32Array,
  codes: Uint8Array,
  factors: Int32Array,
  rows: number,
  rowBytes: number,
  blocks: number,
  block: number,
  blockSize: number,
  bits: number,
): void {
  const stride = rows >> 2, blockBytes = blockSize * bits >> 3;
  for (let row = 0; row < rows; row += 4) {
    const at = row * blocks + block | 0;
    const f0 = factors[at], f1 = factors[at + blocks];
    const f2 = factors[at + 2 * blocks], f3 = factors[at + 3 * blocks];
    let from = row * rowBytes + block * blockBytes | 0;
    let to = block * blockSize * stride + (row >> 2) | 0;
    for (const end = from + blockBytes; from < end; from++, to += stride) {
      const a = codes[from], b = codes[from + rowBytes];
      const c = codes[from + 2 * rowBytes], d = codes[from + 3 * rowBytes];
      if (bits === 8) {
        words[to] = word(whole(a, f0), whole(b, f1), whole(c, f2), whole(d, f3));
        continue;
      }
      words[to] = word(low(a, f0), low(b, f1), low(c, f2), low(d, f3));
      words[to += stride] = word(high(a, f0), high(b, f1), high(c, f2), high(d, f3));
    }
  }
}

function whole(byte: number, factor: number): number {
  return Math.imul(byte - 128, factor);
}

function low(byte: number, factor: number): number {
  return Math.imul((byte & 15) - 8, factor);
}

function high(byte: number, factor: number): number {
  return Math.imul((byte >> 4) - 8, factor);
}

/** Rounds four values that have 16 bits after the point. */
function word(a: number, b: number, c: number, d: number): number {
  return (a + 32768 >> 16 & 0xff) | (b + 32768 >> 8 & 0xff00) | (c + 32768 & 0xff0000) |
    (d + 32768 >> 16 << 24);
}
