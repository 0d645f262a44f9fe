// Judges whether an output gives a text as its answer. In doubt it is wrong.

const anyOf = (words: string) => `(?:${words.split(/\s+/).join("|")})`;

/** The words that may lead up to an answer without changing it, as "New" changes "York". */
const CLAIM = anyOf(
  String.raw`is are was were it's that's (?:would|should|must)\sbe equals has have say answer
  label category lives? born located belongs? related classified called named sure yes`,
);
const LEAD_IN = new RegExp(
  String
    .raw`(?:(?:^|[:：=是为為は]|<\w+>|\b${CLAIM})(?: ?(about|as|to|in|on|at|by|from|under))?(?: ?\b(?:the|an?))?)$`,
  "i",
);
/** And those that may follow it. */
const FOLLOW_ON = new RegExp(
  String.raw`^(?:$|です|입니다|</\w+>$|${
    anyOf(`is are was were because since as i it this that the he she they there you we which here
      issue question problem request ticket team department category sentiment years`)
  }\b)`,
  "i",
);
/** After the answer, these start another. */
const SECOND_THOUGHTS = /;|\b(answer|correction|sorry|mean|also|too)\b/i;
/** With any of these around it, the answer is denied, or is one of several. */
const HEDGES = new RegExp(
  String.raw`(?<!\p{L})(?:not?|non|none|never|neither|nor|cannot|or|either|unless|except|without|` +
    "rather|instead|other|unrelated|opposite|wrong|incorrect|false|unlikely|doubt|hardly|but|" +
    "however|actually|wait|maybe|perhaps|might|could|if|whether|nicht|keine?|pas)" +
    String.raw`(?!\p{L})|n['’]t|[?？不没沒非或]|ない|ません|아니`,
  "iu",
);
/** What may wrap an answer: spaces, quotes, brackets, Markdown and the end of a sentence. */
const WRAPPING = String.raw`[\s"'\x60*\p{Ps}\p{Pe}\p{Pi}\p{Pf}.,;!。、，！]`;
const [OPENING, CLOSING] = [`(?<!${WRAPPING})${WRAPPING}*$`, `^${WRAPPING}*`].map((source) =>
  new RegExp(source, "u")
);
const NUMBER = /\d+(?:[.,]\d+)*/g;
const ASKS_FOR_CASE = /(upper|lower|title|camel|snake)[ _-]?case|capitali[sz]|case.sensitive/i;
/** An answer of this many words is a sentence, and more words make it another one. */
const SENTENCE_WORDS = 4;
/** An output that is only a piece of the prompt, and this much longer than it need be, is an echo. */
const ECHO_WORDS = 8;

export function tidy(text: string): string {
  return text.normalize().replace(/\s+/g, " ").trim();
}

/** Gives, for one of a file's answers, the form in which an output is compared with it. */
export function caseFolder(
  answers: Iterable<string>,
): (answer: string, prompt: string) => (text: string) => string {
  const lower = (text: string) => tidy(text).toLowerCase();
  const spellings = Map.groupBy(new Set([...answers].map(tidy)), lower);
  return (answer, prompt) => {
    const hasTwin = (spellings.get(lower(answer))?.length ?? 0) > 1;
    return hasTwin || /\p{Ll}\d*\p{Lu}/u.test(answer) || ASKS_FOR_CASE.test(prompt) ? tidy : lower;
  };
}

export interface TextContext {
  prompt: string;
  /** The user's last message. */
  input: string;
  /** The wrong answers that the output must not name. */
  rivals: readonly string[];
  /** Whether the file's answers are a few that come again and again. */
  isLabel: boolean;
}

/** All texts are already in the form in which they are compared. */
export function givesText(output: string, answer: string, context: TextContext): boolean {
  const { prompt, input, rivals, isLabel } = context;
  if (output === answer) return true;
  const count = (text: string) => text.split(" ").length;
  const isEcho = input !== answer && input.length > 1 && output.includes(input) ||
    count(output) - count(answer) >= ECHO_WORDS && prompt.includes(output);
  // "Paris." is also given by "Paris".
  const core = answer.replace(/(?<=\p{L})[.。]$/u, "");
  const [first, ...others] = mentions(output, [core, ...rivals]);
  if (!first || [first, ...others].some(([text]) => text !== core)) return false;
  const [before, after] = [output.slice(0, first.index), output.slice(first.index + core.length)];
  const isNumber = /\d/.test(core);
  // A sign or a decimal point belongs to its number, but a list's dash does not.
  if (/^\d/.test(core) && /(?<!\p{L})[.,]$/u.test(before) || before.endsWith("!")) return false;
  const lead = before.replace(OPENING, "").replace(isNumber ? / ?\$$/ : /^[-•#]+$/, "");
  const tail = after.replace(CLOSING, "");
  if (!lead && !tail) return true;
  if (isEcho) return false;
  const denies = /^(no|false)$/i.test(core) && !lead && /^[,.!]/.test(after);
  if (HEDGES.test(denies ? after.replace(/\bnot?\b|n['’]t/gi, "") : `${before} ${after}`)) {
    return false;
  }
  if (!isLabel && count(core) >= SENTENCE_WORDS) return !tail && lead.endsWith(":");
  const known = new Set([...prompt.match(NUMBER) ?? [], ...core.match(NUMBER) ?? []]);
  if (isNumber && (/\d/.test(tail) || lead.match(NUMBER)?.some((text) => !known.has(text)))) {
    return false;
  }
  const leadIn = LEAD_IN.exec(lead);
  // "Under 4" and "about 4" are not 4, though "in 1999" is 1999.
  if (!leadIn || isNumber && /about|under|to|from|by/i.test(leadIn[1] ?? "")) return false;
  const [next] = /^\p{L}*/u.exec(tail)!;
  const isUnit = isNumber && next && after.startsWith(" ") && mentions(prompt, [next]).length > 0;
  return (isUnit || FOLLOW_ON.test(tail)) &&
    !SECOND_THOUGHTS.test(tail.replace(/^is the \w* ?answer/i, ""));
}

/** The phrases that stand in a text as whole words. A longer one hides those inside it. */
export function mentions(text: string, phrases: readonly string[]): RegExpExecArray[] {
  const held = phrases.filter((phrase) => text.includes(phrase)).sort((a, b) =>
    b.length - a.length
  );
  // Scripts without case mostly have no spaces either, so only these can continue a word.
  const letter = String.raw`[\p{Cased}\p{N}_]`;
  const any = held.map(RegExp.escape).join("|") || "(?!)";
  return [...text.matchAll(new RegExp(`(?<!${letter})(?:${any})(?!${letter})`, "gu"))];
}
