/** A fault in what the user gave or asked for. Commands print it on one line and exit with 2. */
export class InputError extends Error {
  override name = "InputError";
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** Refuses what a later Lathe wrote. `what` is like "FILE has policy format". */
export function refuseNewer(what: string, stored: unknown, known: number): void {
  const format = (stored as { format?: unknown } | null)?.format;
  if (typeof format === "number" && format > known) {
    throw new InputError(`${what} ${format}, and this Lathe reads ${known}: upgrade Lathe`);
  }
}
