/** Uniform numbers in [0, 1) that depend on the seed alone: a Weyl sequence, then a bit mixer. */
export function seededRandom(seed: number): () => number {
  let state = mixBits(mixBits(seed >>> 0) ^ Math.floor(seed / 2 ** 32));
  return () => {
    state = (state + 0x9e3779b9) | 0;
    return (mixBits(state) >>> 0) / 2 ** 32;
  };
}

/** The finalizer constants are MurmurHash3's. */
export function mixBits(bits: number): number {
  bits = Math.imul(bits ^ (bits >>> 16), 0x85ebca6b);
  bits = Math.imul(bits ^ (bits >>> 13), 0xc2b2ae35);
  return bits ^ (bits >>> 16);
}
