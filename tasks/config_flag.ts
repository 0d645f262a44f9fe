import type { Command } from "commander";
import { InputError, messageOf } from "../lib/base/errors.ts";
import { readJson } from "../lib/base/files.ts";
import { userPath } from "../lib/base/paths.ts";

/** `--config FILE`: a JSON object of flags as snake_case keys, and `targets`. Typed ones win. */
export function addConfigFlag(command: Command): Command {
  return command
    .option("--config <file>", "a JSON file of these flags, as snake_case keys, and targets")
    .hook("preAction", async (self) => {
      const path: string | undefined = self.opts().config;
      if (path === undefined) return;
      const config = await readJson(userPath(path));
      if (typeof config !== "object" || !config || Array.isArray(config)) {
        throw new InputError(`${path} must hold one JSON object`);
      }
      for (const [key, value] of Object.entries(config)) {
        try {
          if (value !== null) apply(self, key, value);
        } catch (error) {
          throw new InputError(`${path}: ${key}: ${messageOf(error)}`);
        }
      }
    });
}

function apply(command: Command, key: string, value: unknown): void {
  const words = [value].flat().map((each) => {
    if (typeof each === "object") throw new Error("It must be text, a number, or a list of them");
    return String(each);
  });
  if (key === "targets") {
    if (!command.args.length) command.processedArgs[0] = words;
    return;
  }
  const flag = key.replaceAll("_", "-");
  const named = command.options.filter(({ long }) =>
    long === `--${flag}` || long === `--no-${flag}`
  );
  const option = named.at(value === false ? -1 : 0);
  if (!option || key === "config") throw new Error(`${command.name()} has no such flag`);
  const isSwitch = !option.required;
  if (isSwitch && typeof value !== "boolean") throw new Error("It must be true or false");
  const parsed = isSwitch
    ? value !== flag.startsWith("no-")
    : words.reduce<unknown>((before, word) => option.parseArg?.(word, before) ?? word, undefined);
  if (words.length > 1 && !Array.isArray(parsed)) throw new Error("It takes one value");
  const name = option.attributeName();
  if (!["cli", "env"].includes(command.getOptionValueSource(name) ?? "")) {
    command.setOptionValueWithSource(name, parsed, "config");
  }
}
