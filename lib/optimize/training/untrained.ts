// What can be had with no training: the commonest answer, and a model that is only prompted.
import { messageOf } from "../../base/errors.ts";
import { note } from "../../base/progress.ts";
import { formatBytes } from "../../base/units.ts";
import type { Message } from "../../chat/conversation.ts";
import { variantAsker } from "../../measure/asking.ts";
import { rounded } from "../../measure/footprint.ts";
import { grader } from "../../measure/grading.ts";
import { readShape } from "../../model/checkpoint.ts";
import { cachedSnapshot } from "../../model/hub.ts";
import { parameterCount } from "../../model/transformer.ts";
import { decoderStarts } from "../../train/decoder/start_models.ts";
import { compile } from "../../variant/compile.ts";
import { scoreOf } from "./choose.ts";
import type { Material } from "./material.ts";
import type { Scored, TrainingResult } from "./result.ts";
import type { Schedule } from "./schedule.ts";
import { gradeUntil } from "./scoring.ts";
import type { Start } from "./starts.ts";

const SAMPLE_ROWS = 48;
const SHOTS = { rows: 6, characters: 2000 };
const LISTED_LABELS = 200;
/** Of the time that the run has taken. */
const TIME_SHARE = 0.03;
/** To round a model and have it answer the least sample, with room to spare on a slow machine. */
const MS_PER_PARAMETER = 2e-4;

export function commonestScore({ training, choice, schema }: Material): Scored {
  const [[answer]] = [...Map.groupBy(training, ({ answer }) => answer)]
    .sort(([, a], [, b]) => b.length - a.length);
  const grade = grader(choice, schema);
  return scoreOf(choice.map((row) => grade(row, answer).right));
}

/**
 * A decoder that a student started from, or else the one that Lathe would start from. That is
 * downloaded only with `mayDownload`. A failure is a warning, since the choice does not rest on it.
 */
export async function promptedScore(
  starts: readonly Start[],
  material: Material,
  schedule: Schedule,
  { threads, mayDownload }: { threads: number; mayDownload: boolean },
): Promise<Pick<TrainingResult, "prompted" | "warnings">> {
  const own = starts.find(({ kind }) => kind === "decoder");
  const { model, bytes } = own ? { ...own, bytes: 0 } : decoderStarts(material.training)[0];
  if (!own && !cachedSnapshot(model)) {
    if (!mayDownload) return { prompted: null, warnings: [] };
    note(`Downloading ${model}, of ${formatBytes(bytes)}, to show what prompting alone gives`);
  }
  try {
    if (MS_PER_PARAMETER * parameterCount(await readShape(model)) > schedule.leftMs) {
      return { prompted: null, warnings: [] };
    }
    note(`Trying ${model} with a prompt and no training`);
    const variant = await compile(model, { precision: "q8", method: "nearest" });
    const { rows, schema } = promptedRows(material);
    const outputTokens = 16 + Math.max(...rows.map(({ answer }) => answer.length));
    await using asker = await variantAsker(variant, { threads }, rows, { schema, outputTokens });
    // The start that all prompts share is read once, and not timed.
    await asker.ask(rows.at(-1)!);
    const shareMs = TIME_SHARE * 60_000 * schedule.minutes;
    const { answers, msPerRow } = await gradeUntil(asker, rows, {
      schema: material.schema,
      deadlineMs: Math.min(Date.now() + shareMs, schedule.after(0.5)),
    });
    const score = scoreOf(answers.map(({ right }) => right));
    return {
      prompted: { model, ...score, requests_per_s: rounded(1000 / msPerRow) },
      warnings: [],
    };
  } catch (error) {
    const warning = `${model} could not be tried with only a prompt: ${messageOf(error)}`;
    return { prompted: null, warnings: [warning] };
  }
}

/** A sample of the choice rows, after an instruction and a few training rows as earlier turns. */
function promptedRows({ training, choice, tasks: { decoder: task } }: Material) {
  const { labels } = task;
  let room = SHOTS.characters;
  const shots = training.slice(0, SHOTS.rows).flatMap(({ messages, answer }): Message[] => {
    const question = messages.at(-1)!.content;
    room -= question.length + answer.length;
    return room < 0 ? [] : [
      { role: "user", content: question },
      { role: "assistant", content: labels ? JSON.stringify(answer) : answer },
    ];
  });
  const instruction =
    "Answer each message as the earlier ones were answered, and say nothing else." +
    (labels && labels.length <= LISTED_LABELS
      ? ` The answer is one of: ${labels.join(", ")}.`
      : "");
  const rows = choice.slice(0, SAMPLE_ROWS).map((row) => {
    const hasSystem = row.messages[0].role === "system";
    const system: Message = hasSystem ? row.messages[0] : { role: "system", content: instruction };
    return { ...row, messages: [system, ...shots, ...row.messages.slice(Number(hasSystem))] };
  });
  return { rows, schema: labels ? { enum: labels } : task.schema };
}
