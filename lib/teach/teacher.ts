// Has a larger model answer the rows that have no answer, so that a student can learn from them.
import { z } from "zod";
import { InputError } from "../base/errors.ts";
import { isJsonObject } from "../base/exact_json.ts";
import { digest } from "../base/files.ts";
import { flagName, NAME, option, wholeNumber } from "../base/options.ts";
import { note, warn } from "../base/progress.ts";
import { chatOf, SLOTS, variantAsker } from "../measure/asking.ts";
import { apiRoot, DEFAULT_TIMEOUT_S, isServerUrl } from "../measure/chat_client.ts";
import { settingsOf } from "../measure/run_options.ts";
import { answerOf, type Example } from "../model/examples.ts";
import { jsonOrNothing } from "../model/json_spans.ts";
import { MAX_TOKENS } from "../runtimes/engine.ts";
import { resolveTarget } from "../variant/target.ts";
import { askAll, type Limits, noAnswers, type Teacher, withRemedy } from "./ask_all.ts";
import { type Kept, KeptAnswers } from "./kept_answers.ts";
import { replyChecker } from "./reply_check.ts";
import { serverTeacher, soleModelAt } from "./server_teacher.ts";

/** A server's model may think first, and only the tokens that it writes are paid for. */
const SERVER_OUTPUT_TOKENS = 4096;
const NAMED_LINES = 10;
const NAMED_CAUSES = 8;

export const TEACHER_OPTIONS = {
  teacher: option(NAME, "<target|url>", "a model or a server that answers rows with no answer"),
  teacher_model: option(NAME, "<name>", "for a URL that serves several"),
  teacher_api_key: option(NAME, "<key>", "for a URL", { env: "LATHE_TEACHER_API_KEY" }),
  teacher_requests: option(
    wholeNumber(1, 256),
    "<n>",
    `sent to a URL at once (default: ${SLOTS})`,
  ),
  teacher_timeout_s: option(
    wholeNumber(1, 86_400),
    "<s>",
    `after which such a request has failed (default: ${DEFAULT_TIMEOUT_S})`,
  ),
  teacher_output_tokens: option(
    wholeNumber(1, MAX_TOKENS),
    "<n>",
    "the most that a teacher's answer may take",
  ),
};

export interface TeacherOptions extends z.output<z.ZodObject<typeof TEACHER_OPTIONS>>, Limits {
  schema?: unknown;
  threads?: number;
}

export const TEACHING = z.object({
  teacher: z.string(),
  model: z.string().optional(),
  /** Those that have the teacher's answer, and how many of them from an earlier run. */
  rows: z.number(),
  reused: z.number(),
  /** Those that came with their own. */
  given_rows: z.number(),
  left_out: z.array(z.object({
    cause: z.string(),
    rows: z.number(),
    /** The first few. */
    lines: z.array(z.number()),
  })),
});
export type Teaching = z.output<typeof TEACHING>;

export type TaughtExample = Example & { taught?: true };

/** Gives the rows that have an answer afterwards, in their order. `teacher` is a path or a name. */
export async function answerWithTeacher(
  examples: readonly Example[],
  options: TeacherOptions,
): Promise<{ examples: TaughtExample[]; teaching?: Teaching }> {
  refuseStrayOptions(options);
  const open = examples.filter(({ expected }) => !expected);
  if (options.teacher && !open.length) note("Every row has an answer, so the teacher is not asked");
  if (!options.teacher || !open.length) return { examples: [...examples] };

  const check = await replyChecker(open, options.schema);
  const teacher = await teacherOf(options);
  using kept = teacher.kept;
  const ids = new Map(open.map((row) => [row, digest(teacher.model, chatOf(row, options.schema))]));
  const outcomes = new Map<string, Partial<Kept>>();
  const unasked = new Map<string, Example>();
  for (const [row, id] of ids) {
    const known = kept.get(id);
    const holds = known && (known.answer || known.output_tokens === options.teacher_output_tokens);
    if (holds) outcomes.set(id, known);
    else unasked.set(id, row);
  }
  const answered = () => [...ids.values()].filter((id) => outcomes.get(id)?.answer).length;
  const reused = answered();
  if (reused) note(`${reused} of the teacher's ${open.length} answers are kept from before`);
  const whyUnasked = await askAll(teacher, unasked, outcomes, check, options);

  const left_out = byCause([...ids].flatMap(([{ line }, id]) => {
    const { answer, fault = whyUnasked } = outcomes.get(id) ?? {};
    return answer ? [] : { line, cause: fault };
  }));
  if (!answered()) throw noAnswers(teacher, left_out[0].cause);
  for (const { cause, rows, lines } of left_out) {
    warn(
      `${rows} of the teacher's ${open.length} rows ${rows > 1 ? "are" : "is"} left out ` +
        `(line ${lines.join(", ")}${rows > lines.length ? ", …" : ""}): ${withRemedy(cause)}`,
    );
  }

  const given = examples.filter(({ expected }) => expected);
  const areTexts = given.length > 0 && given.every(({ expected }) => Array.isArray(expected));
  return {
    examples: examples.flatMap((row): TaughtExample[] => {
      if (row.expected) return [row];
      const { answer } = outcomes.get(ids.get(row)!) ?? {};
      const own = answer && answerOf(areTexts ? soleField(answer) : answer, false);
      return own ? [{ ...row, ...own, taught: true }] : [];
    }),
    teaching: {
      teacher: teacher.name,
      model: teacher.model,
      rows: answered(),
      reused,
      given_rows: given.length,
      left_out,
    },
  };
}

async function teacherOf(options: TeacherOptions): Promise<Teacher> {
  const { teacher: name = "", schema, teacher_output_tokens: outputTokens } = options;
  if (!isServerUrl(name)) {
    const settings = settingsOf({ threads: options.threads });
    const variant = await resolveTarget(name, settings);
    return {
      name,
      kept: await KeptAnswers.open(variant.id),
      varies: false,
      open: (rows) => variantAsker(variant, settings, rows, { schema, outputTokens }),
    };
  }
  const endpoint = {
    url: apiRoot(name),
    apiKey: options.teacher_api_key?.trim(),
    timeoutS: options.teacher_timeout_s ?? DEFAULT_TIMEOUT_S,
  };
  const kept = await KeptAnswers.open(endpoint.url);
  const model = options.teacher_model ?? await soleModelAt(endpoint).catch((error) => {
    // A server that has answered every row need not be running any more.
    if (kept.latest && !(error instanceof InputError)) return kept.latest.model;
    kept[Symbol.dispose]();
    throw error;
  });
  const asking = {
    schema,
    outputTokens: outputTokens ?? SERVER_OUTPUT_TOKENS,
    slots: options.teacher_requests,
  };
  return {
    name: endpoint.url,
    model,
    kept,
    varies: true,
    open: (rows) => Promise.resolve(serverTeacher({ ...endpoint, model }, rows, asking)),
  };
}

/** A key is let through, since it may stand in the environment. */
function refuseStrayOptions(options: TeacherOptions): void {
  const given = (...names: (keyof TeacherOptions)[]) => names.find((name) => options[name]);
  const forUrl = given("teacher_model", "teacher_requests", "teacher_timeout_s");
  if (forUrl && !isServerUrl(options.teacher ?? "")) {
    throw new InputError(`${flagName(forUrl)} needs a --teacher that is a URL`);
  }
  if (options.teacher_output_tokens && !options.teacher) {
    throw new InputError("--teacher-output-tokens needs --teacher");
  }
}

/** The commonest first. A server may word each refusal in its own way, so the rest are joined. */
function byCause(faults: { line: number; cause: string }[]): Teaching["left_out"] {
  const groups = [...Map.groupBy(faults, ({ cause }) => cause)]
    .sort(([, a], [, b]) => b.length - a.length);
  const rest = groups.splice(NAMED_CAUSES).flatMap(([, rows]) => rows);
  if (rest.length) groups.push([`other causes, such as ${rest[0].cause}`, rest]);
  return groups.map(([cause, rows]) => (
    { cause, rows: rows.length, lines: rows.slice(0, NAMED_LINES).map(({ line }) => line) }
  ));
}

/** Beside rows whose answers are plain labels, `{"label": "a"}` is the label `a`. */
function soleField(answer: string): unknown {
  const value = jsonOrNothing(answer);
  const fields = isJsonObject(value) ? Object.values(value) : [];
  return fields.length === 1 ? fields[0] ?? answer : answer;
}
