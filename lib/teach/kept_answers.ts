// A teacher's answers, kept as they come in a file of JSON Lines that only its owner can read.
import { createReadStream } from "node:fs";
import { mkdir } from "node:fs/promises";
import { dirname } from "node:path";
import { createInterface } from "node:readline";
import { z } from "zod";
import { refuseNewer, withPath } from "../base/errors.ts";
import { digest, writeAll } from "../base/files.ts";
import { homePath } from "../base/paths.ts";
import { jsonOrNothing } from "../model/json_spans.ts";

const ANSWERS_FORMAT = 1;

const KEPT = z.object({
  /** A hash of the model's name, the prompt and the schema. */
  id: z.string(),
  /** The name that a server was asked for. */
  model: z.string().optional(),
  answer: z.string().optional(),
  /** Why there is no answer, with the limit on tokens that the user had set. */
  fault: z.string().optional(),
  output_tokens: z.number().optional(),
}).refine(({ answer, fault }) => answer || fault);
export type Kept = z.output<typeof KEPT>;

export class KeptAnswers implements Disposable {
  readonly #byId = new Map<string, Kept>();
  /** The line that was added last. */
  latest?: Kept;

  private constructor(readonly path: string, private readonly file: Deno.FsFile) {}

  /** `teacher` is a server's URL or a variant's id. */
  static async open(teacher: string): Promise<KeptAnswers> {
    const path = homePath("teachers", `${digest(teacher)}.jsonl`);
    await mkdir(homePath(), { recursive: true });
    await mkdir(dirname(path), { recursive: true, mode: 0o700 });
    const file = await Deno.open(path, { append: true, create: true, mode: 0o600 });
    const answers = new KeptAnswers(path, file);
    try {
      for await (const line of createInterface({ input: createReadStream(path) })) {
        const value = jsonOrNothing(line);
        refuseNewer(`${path} has answer format`, value, ANSWERS_FORMAT);
        // The row of a line that a kill has torn is asked again.
        const { data } = KEPT.safeParse(value);
        if (data) answers.#hold(data);
      }
    } catch (error) {
      file.close();
      throw error;
    }
    return answers;
  }

  get(id: string): Kept | undefined {
    return this.#byId.get(id);
  }

  add(kept: Kept): void {
    // The line's end comes first, so that a torn line cannot take the next one with it.
    const line = "\n" + JSON.stringify({ format: ANSWERS_FORMAT, ...kept });
    try {
      writeAll(this.file, new TextEncoder().encode(line));
    } catch (error) {
      throw withPath(error, this.path);
    }
    this.#hold(kept);
  }

  #hold(kept: Kept): void {
    this.#byId.set(kept.id, this.latest = kept);
  }

  [Symbol.dispose](): void {
    this.file.close();
  }
}
