// A job has one schema. Its flags, its library options and its HTTP body all come from that.
import { distance } from "fastest-levenshtein";
import { z } from "zod";
import { InputError, messageOf } from "./errors.ts";
import { parseBytes, parseShare } from "./units.ts";

/** How an option appears on the command line. */
export interface Flag {
  /** Like `<ms>`. A switch has none. */
  value?: string;
  help: string;
  env?: string;
  /** For a list: what parts its items in one flag. Without it, the flag is repeated. */
  separator?: string;
  /** For an option that takes a value or false: the help of `--no-NAME`, which gives false. */
  negation?: string;
}

export const FLAGS = z.registry<Flag>();

/** An option that takes a value. Add `.default()` or `.nonoptional()` where it has to have one. */
export function option<Schema extends z.ZodType>(
  schema: Schema,
  value: string,
  help: string,
  more: Pick<Flag, "env" | "separator" | "negation"> = {},
): z.ZodOptional<Schema> {
  const optional = schema.optional().describe(help);
  FLAGS.add(optional, { value, help, ...more });
  return optional;
}

/** A switch. With `.default(true)` its flag is `--no-NAME`, which is then what `help` explains. */
export function toggle(help: string): z.ZodOptional<z.ZodBoolean> {
  const optional = z.boolean("It must be true or false").optional();
  FLAGS.add(optional, { help });
  return optional;
}

export function wholeNumber(min = 1, max = 2 ** 31): z.ZodInt {
  const range = max === 2 ** 31 ? `of at least ${min}` : `from ${min} to ${max}`;
  return z.int(`It must be a whole number ${range}`).min(min).max(max);
}

export const POSITIVE = z.number("It must be a number above 0, like 7.5").positive();
/** A path, a Hub id or another name. */
export const NAME = z.string("It must be a name or a path").min(1).max(4096);
export const BYTES = written(parseBytes);
export const SHARE = written(parseShare);

/** A number is held to the same rules as its text, so that 5 is no share of 500%. */
function written(parse: (text: string) => number) {
  return z.union([z.number(), z.string().max(64)], "It must be a number or text").transform(
    (value, context) => {
      try {
        return parse(`${value}`);
      } catch (error) {
        context.addIssue({ code: "custom", message: messageOf(error) });
        return z.NEVER;
      }
    },
  );
}

/** Refuses a bad or unknown option by name. Null stands for an option that is left out. */
export function parseOptions<Schema extends z.ZodObject>(
  schema: Schema,
  options: unknown,
): z.output<Schema> {
  if (typeof options !== "object" || !options || Array.isArray(options)) {
    throw new InputError("The options must be an object");
  }
  const given = Object.entries(options).filter(([, value]) => (value ?? null) !== null);
  const known = Object.keys(schema.shape);
  for (const [name] of given.filter(([name]) => !known.includes(name))) {
    const meant = likeliestName(name, known);
    throw new InputError(
      `There is no option ${name}: ${
        meant ? `did you mean ${meant}?` : `the options are ${known.join(", ")}`
      }`,
    );
  }
  const { data, error } = schema.safeParse(Object.fromEntries(given));
  if (!error) return data;
  throw new InputError(`Bad option ${error.issues[0].path.join(".")}: ${error.issues[0].message}`);
}

/** The known name that differs only by its letter case, its separators or a slip or two. */
export function likeliestName(name: string, known: readonly string[]): string | undefined {
  const plain = (text: string) => text.toLowerCase().replace(/[-_ ]/g, "");
  const slips = (other: string) => distance(plain(name), plain(other));
  return known.filter((other) => slips(other) <= Math.min(2, other.length / 3))
    .sort((a, b) => slips(a) - slips(b))[0];
}

/** Those of the options that `shape` has, such as one group's or those of an inner job. */
export function optionsIn<Shape extends z.ZodRawShape, Options extends object>(
  shape: Shape,
  options: Options,
): Pick<Options, keyof Shape & keyof Options> {
  const own = Object.entries(options).filter(([name, value]) =>
    name in shape && value !== undefined
  );
  return Object.fromEntries(own) as Pick<Options, keyof Shape & keyof Options>;
}

export function flagName(option: string): string {
  return `--${option.replaceAll("_", "-")}`;
}
