// The names under which models are served.
import { basename, isAbsolute } from "node:path";
import { InputError } from "../../base/errors.ts";

/** A Hub id or a file's name, with as much after it as it takes to tell the models apart. */
export function namesOf(
  models: readonly { model: string; runtime: string; precision: string }[],
  chosen: readonly string[] = [],
): string[] {
  const distinct = (names: string[], suffix: (index: number) => string) =>
    names.map((name, index) =>
      chosen[index] ?? name + (names.indexOf(name) === names.lastIndexOf(name) ? "" : suffix(index))
    );
  const plain = models.map(({ model }, index) =>
    chosen[index] ?? (isAbsolute(model) ? basename(model) : model)
  );
  const typed = distinct(plain, (i) => `:${models[i].runtime}-${models[i].precision}`);
  return distinct(typed, (index) => `-${index + 1}`);
}

export function checkNames(names: readonly string[], models: number): void {
  if (names.length > models) {
    throw new InputError(`--name is given ${names.length} times, for ${models} to serve`);
  }
  if (names.includes("") || new Set(names).size < names.length) {
    throw new InputError("Each --name must be a different text, and none empty");
  }
}
