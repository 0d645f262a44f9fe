import { messageOf } from "../base/errors.ts";
import { bundleOf, DISPLAY, type View } from "../report/display.ts";
import { Table } from "../report/table.ts";

/** How the output of every cell starts when there is nothing to show. The runner looks for it. */
export const NO_RESULTS = "No results. ";

export interface Found<T> {
  value: T;
  /** What the first cell shows. */
  summary: View[];
}

/**
 * What a notebook's first cell gives. It holds a failure too: a cell that threw would leave its
 * variable as it was, and the later cells would show the last model's figures.
 */
export class Run<T> {
  private constructor(private found: Found<T> | undefined, private fault = "") {}

  static async of<T>(find: () => Promise<Found<T>>): Promise<Run<T>> {
    try {
      return new Run(await find());
    } catch (error) {
      if (Deno.env.get("LATHE_DEBUG")) console.error(error);
      return new Run<T>(undefined, NO_RESULTS + messageOf(error));
    }
  }

  /** For a reader's own cells. It is undefined if the run failed. */
  get value(): T | undefined {
    return this.found?.value;
  }

  /** What `view` makes of the result, or else why there is none. */
  show(view: (value: T) => View | View[] | object): object {
    if (!this.found) return together([this.fault]);
    const shown = view(this.found.value);
    const isBare = typeof shown === "string" || Array.isArray(shown) || shown instanceof Table;
    return isBare ? together([shown].flat()) : shown;
  }

  [DISPLAY](): Promise<Record<string, string>> {
    return bundleOf(this.found?.summary ?? [this.fault]);
  }
}

function together(views: View[]): object {
  const parts = views.filter((view) => !(view instanceof Table) || view.rows.length);
  return { [DISPLAY]: () => bundleOf(parts.length ? parts : ["There are none in this run."]) };
}
