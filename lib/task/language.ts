// Tells whether a model that knows only English will do for some examples.
import type { Example } from "../model/examples.ts";

const SAMPLED_ROWS = 1000;
/** Common in English, and no common word of another language in Latin letters. */
const ENGLISH_WORDS = new Set(
  `the and you your with that this what when where which why how have has had are were be been not
  from it they their there would could should does did can my our please about at if but or get need
  cannot don't can't i'm it's`.split(/\s+/),
);
/** The same for the most spoken of those. */
const OTHER_WORDS = new Set(
  `de la el que los las una por para es mi le les des et je est pas une pour mon vous der das und ich
  nicht ist ein eine mit mein meine zu che di il non sono não uma meu minha een het ik niet mijn jag
  och att jeg og ikke nie się jest na bir ve için yang saya tidak ja ei`.split(/\s+/),
);
/** With more than this share of messages in other languages, a multilingual model does better. */
const MAX_OTHER_SHARE = 0.1;

export function isEnglish(examples: readonly Example[]): boolean {
  const sample = examples.filter((_, at) => at % Math.ceil(examples.length / SAMPLED_ROWS) === 0);
  const signs = sample.map(({ messages }) => {
    const text = messages.findLast(({ role }) => role === "user")?.content ?? "";
    const words = text.toLowerCase().replaceAll("’", "'").match(/\p{L}[\p{L}\p{M}']*/gu) ?? [];
    const english = words.filter((word) => ENGLISH_WORDS.has(word));
    const other = words.filter((word) => OTHER_WORDS.has(word) || /[^a-z']/.test(word));
    return Math.sign(english.length - other.length);
  });
  const count = (sign: number) => signs.filter((each) => each === sign).length;
  // Many short messages show no language. They are in the same ones as the rest.
  return count(-1) <= MAX_OTHER_SHARE * (count(-1) + count(1));
}
