// Finds the large logits of a row in one pass. Nothing here sorts the vocabulary.

/** A token less likely than e⁻²⁵ of the best is left out of sums, which spares exponentials. */
const LEAST_LOG_WEIGHT = -25;

/** The first id in a range whose logit is above `least`, or else `to`. */
export function nextAbove(logits: Float32Array, from: number, to: number, least: number): number {
  // Nearly all of sampling's time is spent here, so it is unrolled and calls nothing.
  let id = from;
  for (; id < to - 7; id += 8) {
    if (logits[id] > least || logits[id + 1] > least || logits[id + 2] > least) break;
    if (logits[id + 3] > least || logits[id + 4] > least || logits[id + 5] > least) break;
    if (logits[id + 6] > least || logits[id + 7] > least) break;
  }
  while (id < to && !(logits[id] > least)) id++;
  return id;
}

/** The likeliest tokens, in no order. None has a logit of NaN or minus infinity. */
export function selectTop(logits: Float32Array, limit: number): number[] {
  const { length } = logits;
  // A heap with the least on top.
  const ids = new Array<number>(limit).fill(-1);
  const values = new Array<number>(limit).fill(-Infinity);
  for (let id = 0; limit && (id = nextAbove(logits, id, length, values[0])) < length; id++) {
    let at = 0;
    for (let child = 1; child < limit; child = 2 * at + 1) {
      if (child + 1 < limit && values[child + 1] < values[child]) child++;
      if (values[child] >= logits[id]) break;
      values[at] = values[child];
      ids[at] = ids[child];
      at = child;
    }
    values[at] = logits[id];
    ids[at] = id;
  }
  return ids.filter((id) => id >= 0);
}

/** The likeliest tokens, best first. */
export function topTokens(logits: Float32Array, limit: number): number[] {
  return selectTop(logits, limit).sort((a, b) => logits[b] - logits[a] || a - b);
}

export function selectAbove(logits: Float32Array, least: number): number[] {
  const { length } = logits;
  const ids = [];
  for (let id = 0; (id = nextAbove(logits, id, length, least)) < length; id++) ids.push(id);
  return ids;
}

/** What to take from a logit over the temperature to get its log probability. */
export function logPartition(logits: Float32Array, temperature = 1): number {
  const best = logits[selectTop(logits, 1)[0]];
  let sum = 0;
  for (let id = 0; id < logits.length; id++) {
    const logWeight = (logits[id] - best) / temperature;
    if (logWeight > LEAST_LOG_WEIGHT) sum += Math.exp(logWeight);
  }
  return best / temperature + Math.log(sum);
}
