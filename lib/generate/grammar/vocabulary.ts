import { Buffer } from "node:buffer";
import { Pace } from "../../base/pace.ts";
import { isSilent } from "../../chat/chat.ts";
import type { Tokenizer } from "../../model/tokenizer.ts";

/** Tokens in the order of their bytes, so that those with a common start form a range. */
export interface Vocabulary {
  /** By id, a character for each byte. Empty for tokens that add no text. */
  spellings: string[];
  sorted: Int32Array;
  stopIds: readonly number[];
}

/** It takes tenths of a second, so steps go on in between. */
export async function sortVocabulary(tokenizer: Tokenizer): Promise<Vocabulary> {
  const { vocabSize, stopIds } = tokenizer;
  const pace = new Pace();
  const spellings: string[] = [];
  const byStart = new Map<string, number[]>();
  for (let id = 0; id < vocabSize; id++) {
    const spelling = Buffer.from(tokenizer.tokenBytes(id)).toString("latin1");
    const silent = isSilent(tokenizer, id) || stopIds.includes(id);
    spellings.push(silent ? "" : spelling);
    const start = spellings[id].slice(0, 2);
    if (!byStart.get(start)?.push(id)) byStart.set(start, [id]);
    if (pace.isDue) await pace.pause();
  }
  const sorted = new Int32Array(vocabSize);
  let count = 0;
  for (const start of [...byStart.keys()].sort()) {
    const ids = byStart.get(start)!.sort((a, b) => spellings[a] < spellings[b] ? -1 : 1);
    sorted.set(ids, count);
    count += ids.length;
    if (pace.isDue) await pace.pause();
  }
  return { spellings, sorted, stopIds };
}
