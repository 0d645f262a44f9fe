/** A fault in what the user gave or asked for. Commands print it on one line and exit with 2. */
export class InputError extends Error {
  override name = "InputError";
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
