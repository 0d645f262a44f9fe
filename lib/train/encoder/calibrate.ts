// Fits an encoder's confidence to how often it is right on rows that it has not seen.
import { encoderAnswerer, type RunningEncoder } from "../../task/answerer.ts";
import { type Calibration, fitCalibration } from "../../task/confidence.ts";
import type { Course } from "../course.ts";

const MAX_ROWS = 2000;
const ROWS_AT_ONCE = 64;

/** Stops at `untilMs`, with the rows that it has by then. */
export async function calibrate(
  { task, choice, isRight }: Course,
  encoder: RunningEncoder,
  untilMs: number,
): Promise<Calibration> {
  const answerer = await encoderAnswerer(task, encoder);
  const marks = [];
  const count = Math.min(choice.length, MAX_ROWS);
  for (let at = 0; at < count && (!at || Date.now() < untilMs); at += ROWS_AT_ONCE) {
    const some = choice.slice(at, at + ROWS_AT_ONCE);
    const readings = await Promise.all(some.map(({ messages }) => answerer.read(messages)));
    const answers = await answerer.answerRead(readings.filter((reading) => !!reading));
    marks.push(
      ...some.filter((_, row) => readings[row]).map((example, row) => ({
        logProbability: answers[row].logProbability,
        right: isRight(example, answers[row].text),
      })),
    );
  }
  return fitCalibration(marks);
}
