import { counted } from "../base/units.ts";
import type { Result } from "../optimize/result.ts";
import { describeWorkload } from "../report/choice_page.ts";
import { comparisonOf } from "../report/frontier.ts";
import { describeHost } from "../report/host.ts";
import { type Block, source } from "../report/markup.ts";
import { type Scenario, scenariosOf } from "../report/sweep.ts";
import { isSame, shortName } from "../report/variants.ts";
import type { Evidence } from "./evidence.ts";

/** A scenario, and the command that measured it. */
export type Sourced = Scenario & { command: "sweep" | "optimize" };

/**
 * All sets of variants that can be compared. A user's own runs of `optimize` are among their rows,
 * and the shipped ones are not. Of those that come with Lathe, the largest model's are first.
 */
export function scenariosIn({ rows, choices, benchmarks }: Evidence): Sourced[] {
  const swept = scenariosOf(rows).map((each): Sourced => ({ ...each, command: "sweep" }));
  if (!benchmarks) return swept;
  const size = ({ variants }: Scenario) => Math.max(...variants.map(({ bytes }) => bytes));
  // Files of one model and precision differ a little, so sizes count by the power of two.
  const rank = (each: Scenario) => Math.round(Math.log2(size(each)));
  return [...swept, ...Object.values(choices).map(scenarioOfResult)]
    .filter(({ variants }) => variants.length).sort((a, b) => rank(b) - rank(a));
}

export function modelsIn({ variants }: Pick<Scenario, "variants">): string {
  return [...new Set(variants.map(({ model }) => shortName(model)))].join(" and ");
}

/** Tells a scenario from the others in a list. */
export function labelOf(scenario: Sourced): string {
  const { command, workload, host } = scenario;
  return `${modelsIn(scenario)}, by ${command}: ${describeWorkload(workload)}, on ${host.cpu}`;
}

export function sourceOf({ command, workload, host, reference, tokens }: Sourced): Block {
  return source(
    `lathe ${command}`,
    `${describeWorkload(workload)}; loss from ${shortName(reference)} on ` +
      `${counted(tokens, "token")}; ${describeHost(host)}`,
  );
}

function scenarioOfResult(result: Result): Sourced {
  const { variants, frontier } = comparisonOf(result);
  const { baseline, host, workload } = result;
  return {
    command: "optimize",
    variants: variants.filter(({ measured, check }) => measured && !check?.fault),
    frontier,
    baseline: variants.find((each) => isSame(each, baseline)),
    host,
    workload,
    reference: baseline.model,
    tokens: baseline.measured!.tokens,
  };
}
