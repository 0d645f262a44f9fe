// How results show themselves in a notebook.
import type { HostPlan } from "../planner/host_schemas.ts";
import type { Recommendation } from "../planner/schemas.ts";
import type { StoredResult } from "../optimize/choice.ts";
import { RESULT_FORMAT } from "../optimize/result.ts";
import type { Chart } from "./chart.ts";
import type { Profile } from "./host.ts";
import type { Cell, Table } from "./table.ts";

export const DISPLAY = Symbol.for("Jupyter.display");

export type View = string | Table | Chart | { code: string };

/** What a notebook shows for these parts, one under the other. */
export async function bundleOf(parts: readonly View[]): Promise<Record<string, string>> {
  const { markup, markupOf, withoutMath } = await import("./markup.ts");
  const html = await Promise.all(parts.map(async (part) => {
    if (typeof part === "string") return markupOf(part);
    if ("code" in part) return markup`<pre><code>${part.code}</code></pre>`;
    if (!("svg" in part)) return part.grid();
    // As an image, because notebook viewers strip inline SVG.
    const svg = encodeURIComponent((await part.svg()).toWellFormed());
    return `<img alt="Chart" src="data:image/svg+xml;charset=utf-8,${svg}">`;
  }));
  const texts = parts.map((part) => typeof part === "object" && "code" in part ? part.code : part);
  return { "text/html": withoutMath(html.join("\n")), "text/plain": texts.join("\n\n") };
}

/**
 * Lets a result show itself in a notebook. It stays the same plain data to everything else, and
 * nothing is loaded until it is shown.
 */
function displayed<T extends object>(result: T, views: () => Promise<View[]>): T {
  const display = async () => await bundleOf(await views());
  return Object.defineProperty(result, DISPLAY, { value: display, configurable: true });
}

/** For what `optimize`, `recommend` and `lastChoice` give. */
export function displayedResult<T extends StoredResult>(given: T): T {
  return displayed(given, async () => {
    const result: StoredResult = given;
    const { infeasibility, reasons, warnings } = result;
    const words = [infeasibility?.message ?? [], reasons, warnings].flat();
    if (result.format !== RESULT_FORMAT) {
      const { accuracyChart, studentTable } = await import("./training_page.ts");
      const { summaryOf } = await import("./training_words.ts");
      return [...summaryOf(result), ...words, accuracyChart(result), studentTable(result)];
    }
    const { variantTable } = await import("./choice_page.ts");
    const { comparisonOf, frontierChart } = await import("./frontier.ts");
    return [...words, frontierChart(comparisonOf(result)), variantTable(result)];
  });
}

export function displayedHost<T extends Profile>(host: T): T {
  return displayed(host, async () => [(await import("./host.ts")).hostTable(host)]);
}

export function displayedPlan<T extends Recommendation & { host?: HostPlan | null }>(plan: T): T {
  return displayed(plan, async () => [
    ...plan.host ? [plan.host.verdict] : [],
    ...(await import("./gpus.ts")).gpuViews(plan),
  ]);
}

/** For any other result: its figures, each with its interval, as a table of two columns. */
export function displayedFigures<T extends object>(result: T): T {
  return displayed(result, async () => {
    const { facts, figure } = await import("./table.ts");
    const cells = Object.entries(result).flatMap(([key, value]): [string, Cell][] => {
      if (typeof value !== "object") return [[key, value]];
      const isRange = value?.length === 2 && value.every(Number.isFinite);
      return isRange ? [[key, value.map(figure).join(" to ")]] : [];
    });
    return [facts("Figures", Object.fromEntries(cells))];
  });
}
