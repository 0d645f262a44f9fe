/** A fault in what the user gave or asked for. Commands print it on one line and exit with 2. */
export class InputError extends Error {
  override name = "InputError";
}

/** A budget or a limit that is not met, where there is no result to say so. Commands exit with 3. */
export class LimitError extends Error {
  override name = "LimitError";
}

/** A GPU could not do what the CPU still may. */
export class GpuError extends Error {
  override name = "GpuError";
}

/** A file that Lathe stored, and that is no longer as it was written. */
export class DamageError extends InputError {
  /** The message without the remedy, for a caller that mends the file itself. */
  readonly finding: string;

  constructor(path: string, fault: string, remedy: string) {
    const finding = `${path} is damaged: ${fault}`;
    super(`${finding}. ${remedy}`);
    this.finding = finding;
  }
}

/** Gives a failed write its path, which the system's error leaves out. */
export function withPath(error: unknown, path: string): unknown {
  const full = ["ENOSPC", "EDQUOT"].includes((error as { code?: string })?.code ?? "");
  return full ? new Error(`Cannot write ${path}: the disk is full`, { cause: error }) : error;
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
