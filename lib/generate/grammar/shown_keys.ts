/** Past this many, a prompt is a document to read and not an example to follow. */
const MAX_KEYS = 512;
const KEY = /"((?:[^"\\\n]|\\["\\/bfnrt]|\\u[\da-f]{4}){0,200})"\s*:/gi;

/**
 * The keys of the JSON in a prompt. A list of wanted fields seldom says that it wants no others,
 * and a small model would go on making them up, so only these may stand beside the declared ones.
 */
export function shownKeys(texts: readonly string[]): string[] {
  const written = texts.flatMap((text) => [...text.matchAll(KEY)].map(([, key]) => key));
  const keys = new Set(written.filter((key) => !/\p{Cc}/u.test(key)));
  // A small model that is shown a schema tends to repeat it.
  if (keys.has("properties") && keys.has("type") || keys.size > MAX_KEYS) return [];
  return [...keys].map((key) => JSON.parse(`"${key}"`) as string).sort();
}
