// The heads' first weights. Labels start from where the untrained model puts their rows and their
// names, so that the first steps do not undo what it knows.
import { addTo, matrix, rowRange } from "../../math/matrix.ts";
import { headLayout, type Heads, pool } from "../../task/heads.ts";
import type { Field } from "../../task/task.ts";
import { dot, type EncoderNetwork, statesOf } from "./pass.ts";
import type { Row, TrainingSet } from "./rows.ts";

/** A label's score is this times the cosine to its centroid. */
const COSINE_SCALE = 20;
const ROWS_PER_LABEL = 32;
const ROWS_AT_ONCE = 64;
/** Most tokens are in no span. */
const TOKEN_BIAS = -1;

export async function startHeads(
  network: EncoderNetwork,
  fields: readonly Field[],
  set: TrainingSet,
  options: { width: number; maxTokens: number; untilMs: number; signal?: AbortSignal },
): Promise<Heads> {
  const { width, maxTokens, untilMs, signal } = options;
  const outputs = headLayout(fields);
  const isLabels = fields.map(({ kind, values }) => kind.startsWith("label") && values.length > 1);
  const outputsOf = ({ targets }: Row) =>
    targets.flatMap((target, at) =>
      isLabels[at] && target?.values.map((value) => outputs.places[at].pooled + value) || []
    );
  const counts = new Array<number>(outputs.pooled).fill(0);
  const sample = set.rows.filter((row) =>
    outputsOf(row).filter((output) => counts[output]++ < ROWS_PER_LABEL).length
  );
  const names = fields.flatMap(({ values }, field) =>
    values.flatMap((json, value): Row[] =>
      isLabels[field] && /^".*\p{L}{3}/u.test(json)
        ? [{
          text: JSON.parse(json).replace(/[_-]|(?<=\p{Ll})(?=\p{Lu})/gu, " "),
          targets: fields.map((_, at) => at === field ? { values: [value], spans: [] } : undefined),
        }]
        : []
    )
  );

  const pooled = { weight: matrix(outputs.pooled, width), bias: new Float32Array(outputs.pooled) };
  const weightOf = (output: number) => rowRange(pooled.weight, output, output + 1);
  const rows = [...names, ...sample];
  for (let at = 0; at < rows.length && (!at || Date.now() < untilMs); at += ROWS_AT_ONCE) {
    signal?.throwIfAborted();
    const some = rows.slice(at, at + ROWS_AT_ONCE);
    // A long row's first window says enough for a start.
    const windows = (await Promise.all(some.map(set.read))).map((row) => row?.windows[0] ?? [0]);
    (await statesOf(network, windows, maxTokens)).forEach((states, row) => {
      const { unit } = pool(matrix(windows[row].length, width, states));
      for (const output of outputsOf(some[row])) addTo(weightOf(output), matrix(1, width, unit));
    });
  }
  counts.forEach((_, output) => {
    const { values } = weightOf(output);
    const scale = COSINE_SCALE / (Math.sqrt(dot(values, values)) || 1);
    values.set(values.map((value) => value * scale));
  });

  // A label of a set is scored against the others' mean, since no softmax takes that away.
  fields.forEach(({ kind, values: { length } }, at) => {
    if (kind !== "labels") return;
    const own = Array.from({ length }, (_, value) => outputs.places[at].pooled + value);
    const mean = own.reduce((sum, it) => addTo(sum, weightOf(it), 1 / length), matrix(1, width));
    for (const output of own) {
      const { values } = addTo(weightOf(output), mean, -1);
      pooled.bias[output] =
        Math.log((counts[output] + 1) / (set.rows.length - counts[output] + 1)) -
        dot(values, mean.values) / COSINE_SCALE;
    }
  });
  const bias = new Float32Array(outputs.tokens).fill(TOKEN_BIAS);
  return { pooled, tokens: { weight: matrix(outputs.tokens, width), bias } };
}
