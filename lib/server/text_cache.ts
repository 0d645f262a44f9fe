/** Texts by key, within limits. The least recently used goes first. */
export class TextCache {
  readonly #entries = new Map<string, string>();
  #characters = 0;

  constructor(private readonly maxEntries: number, private readonly maxCharacters: number) {}

  get(key: string): string | undefined {
    const text = this.#entries.get(key);
    if (text === undefined) return undefined;
    this.#entries.delete(key);
    this.#entries.set(key, text);
    return text;
  }

  /** A key keeps its first text. */
  add(key: string, text: string): void {
    if (this.#entries.has(key)) return;
    this.#entries.set(key, text);
    this.#characters += text.length;
    for (const [oldest, { length }] of this.#entries) {
      if (this.#entries.size <= this.maxEntries && this.#characters <= this.maxCharacters) break;
      this.#entries.delete(oldest);
      this.#characters -= length;
    }
  }
}
