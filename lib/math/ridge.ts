import { CholeskyDecomposition, Matrix } from "ml-matrix";

/** Terms by name. One that is left out is 0, so a category is one term with the value 1. */
export type Terms = Record<string, number>;

export interface RidgeExample {
  terms: Terms;
  target: number;
  weight: number;
}

const REWEIGHTINGS = 6;

/**
 * Linear regression under Huber's loss, which a few wild rows cannot pull far.
 *
 * @param penalty How strongly a term's coefficient is drawn to 0. It must be above 0.
 * @param outlierFrom The residual beyond which a row's pull stops growing.
 */
export function fitRidge(
  examples: readonly RidgeExample[],
  penalty: (term: string) => number,
  outlierFrom: number,
): Terms {
  const names = [...new Set(examples.flatMap(({ terms }) => Object.keys(terms)))];
  const rows = examples.map(({ terms, target, weight }) => ({
    columns: Object.keys(terms).map((name) => names.indexOf(name)),
    values: Object.values(terms),
    target,
    weight,
  }));
  let solution: number[] | undefined;
  for (let pass = 0; pass < REWEIGHTINGS; pass++) {
    const gram = names.map((name, row) =>
      new Float64Array(names.length).fill(penalty(name), row, row + 1)
    );
    const moments = new Array<number>(names.length).fill(0);
    for (const { columns, values, target, weight } of rows) {
      let residual = solution ? target : 0;
      if (solution) {
        for (let i = 0; i < columns.length; i++) residual -= solution[columns[i]] * values[i];
      }
      const pull = weight * Math.min(1, outlierFrom / Math.abs(residual));
      for (let i = 0; i < columns.length; i++) {
        const [line, scaled] = [gram[columns[i]], pull * values[i]];
        moments[columns[i]] += scaled * target;
        for (let j = 0; j < columns.length; j++) line[columns[j]] += pull * (values[i] * values[j]);
      }
    }
    solution = new CholeskyDecomposition(new Matrix(gram))
      .solve(Matrix.columnVector(moments))
      .to1DArray();
  }
  return Object.fromEntries(names.map((name, column) => [name, solution![column]]));
}

/** A term that the fit never saw counts for nothing. */
export function predictRidge(coefficients: Terms, terms: Terms): number {
  let total = 0;
  for (const name in terms) total += (coefficients[name] ?? 0) * terms[name];
  return total;
}
