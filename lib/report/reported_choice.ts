import { existsSync } from "node:fs";
import { optimize } from "../optimize/optimize.ts";
import type { Options } from "../optimize/options.ts";
import type { Result } from "../optimize/result.ts";

/** Runs `optimize`, and writes the page that its result names. */
export async function optimizeAndReport(options?: Options, stop?: AbortSignal): Promise<Result> {
  const result = await optimize(options, stop);
  if (!existsSync(result.report!)) {
    await (await import("./choice_page.ts")).writeChoicePage(result.report!, result);
  }
  return result;
}
