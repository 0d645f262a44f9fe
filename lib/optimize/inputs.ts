// Reads the files that `optimize` is given, so that a bad one is refused before any work starts.
import { Buffer } from "node:buffer";
import { InputError } from "../base/errors.ts";
import { digest } from "../base/files.ts";
import type { CompressionSettings } from "../compress/method.ts";
import { mean } from "../math/stats.ts";
import { type Question, type QuestionOptions, readQuestions } from "../measure/accuracy.ts";
import { grader } from "../measure/grading.ts";
import { DEFAULT_TEXT_TOKENS, readEvaluationText } from "../measure/quality_text.ts";
import { DEFAULT_REPLY_TOKENS, requestsOf } from "../measure/replay.ts";
import type { Workload } from "../measure/workload.ts";
import { readSchema } from "../model/example_options.ts";
import { type Example, promptId, readExamples } from "../model/examples.ts";
import { calibratedOn, calibrationRows } from "../variant/calibration_rows.ts";
import { type ContextRange, contextRange } from "./capacity.ts";
import type { OptimizeRequest } from "./options.ts";
import type { UserTraffic } from "./traffic.ts";

/** Near enough for a workload that only steers the search: the replays use the rows themselves. */
const BYTES_PER_TOKEN = 4;

export interface Inputs {
  /** How to read chats, and which to leave out of any score. */
  reading: QuestionOptions;
  /** Names what `--text` holds. */
  text?: string;
  questions: Question[];
  schema?: unknown;
  traffic?: UserTraffic;
  /** The request's own, or else one like its traffic. */
  workload: Workload;
  /** The contexts that the choice may be served with. */
  contexts: ContextRange;
}

export function compressionSettingsOf(request: OptimizeRequest): CompressionSettings {
  const { method, calibration, calibration_tokens: calibrationTokens, system } = request;
  const examples = {
    system,
    inputColumn: request.input_column,
    answerColumns: request.answer_columns,
  };
  return { method, calibration, calibrationTokens, examples };
}

export async function readInputs(request: OptimizeRequest): Promise<Inputs> {
  const settings = compressionSettingsOf(request);
  const chats = await calibrationRows(settings);
  const reading = {
    ...settings.examples,
    calibratedOn: [...chats?.map(promptId) ?? [], ...await calibratedOn(...request.models)],
  };
  const read = async (path: string) =>
    digest(await readEvaluationText(path, request.max_tokens ?? DEFAULT_TEXT_TOKENS, reading));
  const text = request.text && await read(request.text);
  const { calibration, prompts, requests } = request;
  if (
    calibration && !chats && text === await read(calibration)
  ) {
    throw new InputError(
      "--text and --calibration hold the same text, which would flatter the result: give two texts",
    );
  }
  const questions = prompts ? await readQuestions(prompts, reading) : [];
  const schema = await readSchema(request.schema);
  // Refuses a schema under which the answers could not be graded.
  grader(questions, schema);
  const rows = requests ? await readExamples(requests, reading) : [];
  const workload = requests ? workloadLike(rows, request) : request.workload;
  const contexts = contextRange(
    workload,
    request.context_tokens,
    longestTokens([...rows, ...questions], request),
  );
  if (!requests) return { reading, text, questions, schema, workload, contexts };
  const traffic = {
    requests: requestsOf(rows, { maxTokens: request.output_tokens, schema }),
    users: request.workload.concurrency,
  };
  return { reading, text, questions, schema, traffic, workload, contexts };
}

/** Generous, since a context that is too short for a row would refuse it. */
function longestTokens(
  rows: readonly Pick<Example, "messages">[],
  request: OptimizeRequest,
): number {
  const bytes = rows.reduce(
    (most, { messages }) => Math.max(most, Buffer.byteLength(JSON.stringify(messages))),
    0,
  );
  return Math.ceil(2 * bytes / BYTES_PER_TOKEN) + (request.output_tokens ?? DEFAULT_REPLY_TOKENS);
}

function workloadLike(rows: readonly Example[], request: OptimizeRequest): Workload {
  const tokens = (texts: string[]) =>
    Math.ceil(mean(texts.map((text) => new TextEncoder().encode(text).length)) / BYTES_PER_TOKEN);
  const prompts = rows.map(({ messages }) => messages.map(({ content }) => content).join("\n"));
  const answers = rows.flatMap(({ answer }) => answer ?? []);
  const { prompt_tokens, output_tokens = DEFAULT_REPLY_TOKENS, workload } = request;
  return {
    ...workload,
    prompt_tokens: prompt_tokens ?? Math.max(1, tokens(prompts)),
    output_tokens: Math.min(output_tokens, tokens(answers) || workload.output_tokens),
  };
}
