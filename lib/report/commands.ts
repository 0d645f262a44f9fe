// The shell commands that pages offer for copying.
import { isAbsolute } from "node:path";
import { shellWords } from "../base/shell.ts";
import { describeLimit } from "../optimize/budget.ts";
import { storedPathOf } from "../optimize/choice.ts";
import type { Budget, Limits, Outcome, Result } from "../optimize/result.ts";
import { STOCK_METHOD } from "../variant/stock.ts";
import type { Recipe } from "../variant/variant.ts";

export function describeBudget({ objective, limits }: Budget): string {
  const given = Object.entries(limits).filter(([, value]) => typeof value === "number");
  const flags = given.map(([limit, value]) =>
    describeLimit(limit as keyof Limits, value).replace(/ (\w*B)$/, "$1")
  );
  return [`--objective ${objective}`, ...flags].join(" ");
}

export function compileCommand(
  { model, runtime, precision, prune, method }: Recipe & { model: string },
): string {
  if (method === "given") return `lathe serve ${shellWords(model)}`;
  return [
    `lathe compile ${shellWords(model)} --runtime ${runtime} --precision ${precision}`,
    prune && `--prune ${prune}`,
    ["quick", "nearest", STOCK_METHOD].includes(method!) && `--method ${method}`,
  ].filter(Boolean).join(" ");
}

/** A shipped result has no file on the reader's machine, so its search has to run there first. */
export function serveCommand(result: Result, { path }: Outcome): string {
  if (path && isAbsolute(path)) {
    return `lathe serve ${shellWords(result.report ? storedPathOf(result) : path)}`;
  }
  const models = [
    ...new Set([result.baseline, ...result.variants].map(({ model }) => shellWords(model))),
  ];
  // A draft is trained only in a time that is named.
  const time = result.draft?.trained ? " --max-minutes 60" : "";
  return `lathe optimize ${models.join(" ")} ${describeBudget(result)}${time}\nlathe serve`;
}
