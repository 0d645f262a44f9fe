export interface HeldOut<Row, Prediction> {
  row: Row;
  group: string;
  predicted: Prediction;
}

/**
 * Predicts every row with a model that saw no row of its group. Results are in the order of `rows`.
 * To choose settings without leaking, call this again inside `fit`.
 *
 * @param maxFolds With more groups than this, several are held out together.
 */
export function crossValidate<Row, Prediction>(
  rows: readonly Row[],
  groupOf: (row: Row) => string,
  fit: (training: Row[]) => (row: Row) => Prediction,
  maxFolds = Infinity,
): HeldOut<Row, Prediction>[] {
  const groups = rows.map((row) => groupOf(row));
  const names = [...new Set(groups)].sort();
  const foldCount = Math.min(names.length, maxFolds);
  if (foldCount < 2) {
    throw new RangeError(`Cross-validation needs at least 2 groups and folds, not ${foldCount}`);
  }
  const folds = groups.map((group) => names.indexOf(group) % foldCount);
  const results = new Array<HeldOut<Row, Prediction>>(rows.length);
  for (let fold = 0; fold < foldCount; fold++) {
    const predict = fit(rows.filter((_, index) => folds[index] !== fold));
    rows.forEach((row, index) => {
      if (folds[index] !== fold) return;
      results[index] = { row, group: groups[index], predicted: predict(row) };
    });
  }
  return results;
}
