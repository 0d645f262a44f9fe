// Finds, makes or trains the drafts that are worth timing beside a choice.
import { messageOf } from "../base/errors.ts";
import { note, warn } from "../base/progress.ts";
import { formatBytes } from "../base/units.ts";
import { checkSameTokenizer } from "../generate/speculation/draft_model.ts";
import { openCheckpoint } from "../model/checkpoint.ts";
import { isOffline } from "../model/hub_settings.ts";
import { loadTokenizer, type Tokenizer } from "../model/tokenizer.ts";
import { isGgufTarget } from "../runtimes/gguf/source.ts";
import { FORMATS } from "../runtimes/registry.ts";
import { resolveDraft } from "../variant/draft.ts";
import { type DraftWeights, withVocabularyOf, writeDraft } from "../variant/draft_made.ts";
import { givenVariant } from "../variant/given.ts";
import type { Variant } from "../variant/variant.ts";
import { buildDrafts } from "./draft.ts";
import { DONOR, needsDownload, SHARE, siblingsOf, type Start } from "./draft_starts.ts";
import { distilled, mayTrain } from "./draft_training.ts";
import type { OptimizeRequest } from "./options.ts";

export interface Room {
  bytes: number;
  /** What is left of `--max-minutes`. Without that it is infinite, and nothing is trained. */
  seconds: number;
  /** The variants that the search made. */
  built: readonly Variant[];
}

/** Below this size a step is not bound by its weights, so a draft saves little. */
const LEAST_DRAFTED_BYTES = 256 * 2 ** 20;
/** A copy of the model that is larger than this share of the choice cannot pay. */
const MOST_SELF_SHARE = 0.6;
const SELF_FORM = { precision: "q4", bitsPerWeight: 4.6 };
/** Uncalibrated, 5 bits guess as well as a calibrated 4, and take a tenth of the time to write. */
const FORM = { precision: "q5", bitsPerWeight: 6.2, secondsPerWeight: 6e-8 };

/** Whether the search will find or make a draft by itself, and train it if there is time. */
export function looksForDraft(
  { draft, budget, workload, max_builds }: OptimizeRequest,
  { task, bytes }: Pick<Variant, "task" | "bytes">,
): boolean {
  return draft === undefined && budget.objective !== "memory" && workload.concurrency === 1 &&
    max_builds !== 0 && !task && bytes >= LEAST_DRAFTED_BYTES;
}

/** The forms of a named draft. Otherwise two at most, and one that cannot be had is no failure. */
export async function findDrafts(
  request: OptimizeRequest,
  choice: Variant,
  room: Room,
): Promise<Variant[]> {
  const fitting = (drafts: Variant[]) => drafts.filter(({ bytes }) => bytes <= room.bytes);
  if (request.draft) return fitting((await buildDrafts(request))!);
  if (!looksForDraft(request, choice)) return [];
  const search = new DraftSearch(request, choice, room);
  const smaller = await search.smallerModels();
  return fitting(smaller.length ? smaller : await search.smallerCopy());
}

class DraftSearch {
  readonly #deadlineMs: number;
  readonly #failed = new Set<Start>();

  constructor(
    private readonly request: OptimizeRequest,
    private readonly choice: Variant,
    private readonly room: Room,
  ) {
    this.#deadlineMs = Date.now() + 1000 * room.seconds;
  }

  /** The best sibling that can be had. With none, or only a large one, the donor too. */
  async smallerModels(): Promise<Variant[]> {
    const { choice } = this;
    const isSmall = ({ parameters }: Start) => parameters <= SHARE.mostOfDonor * choice.parameters;
    const drafts: Variant[] = [];
    for (const start of await siblingsOf(choice)) {
      drafts.push(...await this.#attempt(start, () => this.#fromSibling(start)));
      if (drafts.length > 1 || drafts.length && isSmall(start)) return drafts;
      if (drafts.length) break;
    }
    if (choice.runtime !== "gguf" || !isSmall(DONOR)) return drafts;
    const made = await this.#attempt(DONOR, async () => {
      const draft = await withVocabularyOf(choice.path, await openCheckpoint(DONOR.model));
      return await this.#written(draft, DONOR, choice.model);
    });
    return [...drafts, ...made].slice(0, 2);
  }

  /** The smallest form of the choice's model that the search built, or else a new one in 4 bits. */
  async smallerCopy(): Promise<Variant[]> {
    const { choice: { model, bytes, bits_per_weight, method }, room } = this;
    const maxBytes = Math.min(MOST_SELF_SHARE * bytes, room.bytes);
    const [built] = room.built.filter((each) => each.model === model && each.bytes <= maxBytes)
      .sort((a, b) => a.bytes - b.bytes);
    if (built) return [built];
    const isSmallEnough = bytes * SELF_FORM.bitsPerWeight / bits_per_weight <= maxBytes;
    // A file that came ready has no checkpoint to compile.
    if (!isSmallEnough || method === "given" || room.seconds < Infinity) return [];
    return [await resolveDraft(model, { precision: SELF_FORM.precision })];
  }

  async #attempt(start: Start, make: () => Promise<Variant[]>): Promise<Variant[]> {
    const { model, parameters } = start;
    const fits = parameters * FORM.bitsPerWeight / 8 <= this.room.bytes &&
      parameters * FORM.secondsPerWeight <= this.#secondsLeft;
    if (!fits || this.#failed.has(start)) return [];
    if (needsDownload(start)) {
      if (isOffline()) return note(`Offline, so ${model} is not fetched as a draft`), [];
      const size = formatBytes(2 * parameters);
      note(
        `Downloading ${model} (about ${size}) to guess ahead for the choice. --no-draft skips it`,
      );
    }
    try {
      return await make();
    } catch (error) {
      this.#failed.add(start);
      warn(`Going on without ${model} as a draft: ${messageOf(error)}`);
      return [];
    }
  }

  async #fromSibling(start: Start): Promise<Variant[]> {
    if (isGgufTarget(start.model)) {
      const file = await givenVariant(start.model);
      return await this.#sharesTokenizer(await tokenizerOf(file)) ? [file] : [];
    }
    const sibling = await openCheckpoint(start.model);
    const isSame = await this.#sharesTokenizer(await loadTokenizer(sibling.folder));
    return isSame ? await this.#written(sibling, start) : [];
  }

  async #sharesTokenizer(draft: Tokenizer): Promise<boolean> {
    const own = await tokenizerOf(this.choice);
    try {
      checkSameTokenizer(own, draft);
      return true;
    } catch {
      return false;
    } finally {
      for (const each of [own, draft]) (each as Partial<Disposable>)[Symbol.dispose]?.();
    }
  }

  /** As it is, and before that, if there is time, trained on the choice's answers. */
  async #written(draft: DraftWeights, start: Start, drafts_for?: string): Promise<Variant[]> {
    const { request, choice } = this;
    const head_tokens = start.isEnglish
      ? Math.min(Math.ceil(draft.shape.vocabSize / 2), start.vocabSize)
      : undefined;
    const plain = await writeDraft(draft, FORM.precision, { drafts_for, head_tokens });
    const seconds = this.#secondsLeft - 2 * start.parameters * FORM.secondsPerWeight;
    if (!mayTrain(draft.shape, seconds)) return [plain];
    try {
      const { trained, ...student } = await distilled(draft, choice, request, seconds);
      const facts = { drafts_for: choice.model, head_tokens, trained };
      return [await writeDraft(student, FORM.precision, facts), plain];
    } catch (error) {
      warn(`The draft stays untrained: ${messageOf(error)}`);
      return [plain];
    }
  }

  get #secondsLeft(): number {
    return (this.#deadlineMs - Date.now()) / 1000;
  }
}

function tokenizerOf({ runtime, path }: Variant): Promise<Tokenizer> {
  return FORMATS[runtime].loadTokenizer(path);
}
