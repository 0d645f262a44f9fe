// Holds measured figures against the limits of a command that serves as a gate.

/** A limit under its flag, which is a floor if it starts with `--min`, and the figure that is held against it. */
export interface Check {
  flag: string;
  limit: number | undefined;
  value: number | null | undefined;
}

export interface Miss {
  flag: string;
  limit: number;
  value: number | null;
}

/** A figure that could not be taken misses its limit, so that a broken model never passes. */
export function missesOf(checks: readonly Check[]): Miss[] {
  return checks.flatMap(({ flag, limit, value }) =>
    limit === undefined ||
      (flag.startsWith("--min") ? (value ?? NaN) >= limit : (value ?? NaN) <= limit)
      ? []
      : { flag, limit, value: Number.isFinite(value) ? value! : null }
  );
}
