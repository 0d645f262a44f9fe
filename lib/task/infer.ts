// Reads the examples, and sees what the task is and which kinds of student can give its answers.
import { InputError } from "../base/errors.ts";
import { formatPercent } from "../base/units.ts";
import type { Example } from "../model/examples.ts";
import { answerReader, layoutOf, structureOf } from "./answers.ts";
import { type Answered, type FieldFit, fitFields } from "./fields.ts";
import { inferSchema, outlineOf, validator } from "./schema.ts";
import { ABSENT, isBlank, jsonAt, OPEN } from "./targets.ts";
import { encoderText, type Field, type Task, TASK_VERSION } from "./task.ts";
import { assemble } from "./values.ts";

/** With at least this share of objects or lists, the other answers are slips. */
const LEAST_JSON_SHARE = 0.9;
/** A set of labels is closed, also for a decoder, if no more new messages would need another. */
const MAX_UNSEEN_SHARE = 0.1;
const LEAST_ENCODER_SHARE = 0.5;
const SAMPLED_LAYOUTS = 200;
const SHOWN_FIELDS = 20;

export interface InferredTask {
  /** A decoder can write any answer. */
  decoder: Task;
  encoder?: Task;
  whyNoEncoder?: string;
  /** An estimate of the share of new messages whose answer an encoder could give at all. */
  encoderShare: number;
  /** For the user. */
  description: string;
}

export interface TaskOptions {
  schema?: unknown;
  /** The system prompt of rows that have none. */
  system?: string;
}

/** Every example has its answer. */
export function inferTask(examples: readonly Example[], options: TaskOptions = {}): InferredTask {
  const base = { version: TASK_VERSION, kind: "decoder", ...inputsOf(examples, options) } as const;
  const given = options.schema || undefined;
  const rows = answeredRows(base, examples, given);
  const fits = fitFields(rows, given ? outlineOf(given) : undefined);
  const labelsAt = (path: string[]) => closedSet(fits, path);
  const isJson = given !== undefined || typeof rows[0].value !== "string";
  const decoder: Task = isJson
    ? {
      ...base,
      schema: given ?? inferSchema(rows.map(({ value }) => value), labelsAt),
      layout: layoutOf(examples.slice(0, SAMPLED_LAYOUTS).map(({ answer = "" }) => answer)),
    }
    : { ...base, labels: labelsAt([]) as string[] | undefined };

  const encoderShare = 1 - new Set(fits.flatMap(({ missed }) => missed)).size / rows.length;
  const misfit = fits.find((fit) => !fit.fits);
  const whyNoEncoder = misfit
    ? `${nameOf(misfit.field)} is neither one of a set of labels nor copied from the message`
    : encoderShare < LEAST_ENCODER_SHARE
    ? `only ${formatPercent(encoderShare, 0)} of the answers are made of labels and copied text`
    : undefined;
  if (whyNoEncoder) {
    const description = `The answers are ${isJson ? "JSON" : "text"} that a decoder must write`;
    return { decoder, whyNoEncoder, encoderShare, description };
  }
  const fields = fits.map(({ field }) => field);
  const fallback = fallbackOf(fields, rows, decoder.schema);
  const encoder: Task = { ...decoder, kind: "encoder", fields, fallback };
  return { decoder, encoder, encoderShare, description: describe(fields) };
}

function inputsOf(examples: readonly Example[], options: TaskOptions) {
  const systems = new Set<string | undefined>();
  let readsTurns = false;
  for (const { messages } of examples) {
    const own = messages.filter(({ role }) => role === "system");
    systems.add(own.map(({ content }) => content.trim()).join("\n\n") || options.system);
    readsTurns ||= messages.length - own.length > 1;
  }
  systems.delete(undefined);
  return {
    ...systems.size > 1 ? { readsSystem: true } : { system: [...systems][0] },
    ...readsTurns && { readsTurns },
  };
}

/** Those whose answers are of the task's form. The students name the others. */
function answeredRows(task: Task, examples: readonly Example[], schema: unknown): Answered[] {
  let values = examples.map(
    schema ? answerReader({ schema }) : ({ answer }) => structureOf(answer!),
  );
  const share = values.filter((value) => value !== undefined).length / values.length;
  if (schema && share < 0.5) {
    const { line, answer } = examples[values.indexOf(undefined)];
    throw new InputError(
      `Only ${formatPercent(share, 0)} of the answers fit the schema. That of line ${line} does ` +
        `not: ${answer?.slice(0, 200)}`,
    );
  }
  if (!schema && share < LEAST_JSON_SHARE) values = examples.map(answerReader({}));
  return examples.flatMap(({ messages }, at) =>
    values[at] === undefined ? [] : [{ text: encoderText(task, messages), value: values[at] }]
  );
}

/** The labels at a path, if a new message is unlikely to need another. */
function closedSet(fits: FieldFit[], path: string[]): unknown[] | undefined {
  const fit = fits.find(({ field }) => JSON.stringify(field.path) === JSON.stringify(path));
  if (!fit?.fits || fit.missedShare > MAX_UNSEEN_SHARE) return undefined;
  const { kind, values, separator } = fit.field;
  if (!kind.startsWith("label") || separator) return undefined;
  // A list that is a label as a whole does not say what its items may be.
  if (values.some((json) => json.startsWith("["))) return undefined;
  return values.filter((json) => json !== ABSENT).map((json) => JSON.parse(json));
}

/** The first example's values, with blanks for what it copied wherever the schema lets them be. */
function fallbackOf(fields: Field[], rows: Answered[], schema: unknown): string[] {
  const fits = validator(schema);
  const isValid = (values: string[]) => fits(JSON.stringify(assemble(fields, values)));
  const valuesOf = ({ value }: Answered) => fields.map(({ path }) => jsonAt(value, path) ?? ABSENT);
  let values = valuesOf(rows.find((row) => isValid(valuesOf(row))) ?? rows[0]);
  fields.forEach((field, at) => {
    if (!field.kind.startsWith("span")) return;
    values = [...field.values.filter(isBlank), '""', "[]", "0"]
      .map((json) => values.with(at, json)).find(isValid) ?? values;
  });
  return values;
}

function nameOf({ path }: Field): string {
  return path.length ? JSON.stringify(path.join(".")) : "the answer";
}

function describe(fields: Field[]): string {
  const lines = fields.filter(({ values }) => !values.includes(OPEN)).map((field) => {
    const { kind, values } = field;
    const others = values.slice(0, 3).map((json) => `, or ${json || "left out"}`).join("");
    const what = {
      label: values.length > 1 ? `one of ${values.length} labels` : `always ${values[0]}`,
      labels: `any of ${values.length} labels`,
      span: `copied from the message${others}${values.length > 3 ? ", or others" : ""}`,
      spans: "a list of parts of the message",
    }[kind];
    return `  ${nameOf(field)} is ${what}`;
  });
  const more = lines.length > SHOWN_FIELDS ? [`  and ${lines.length - SHOWN_FIELDS} more`] : [];
  return ["An encoder can give the answers:", ...lines.slice(0, SHOWN_FIELDS), ...more].join("\n");
}
