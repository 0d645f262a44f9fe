// Makes a command's flags from its job's schema, and gives them back as the job's options.
import { type Command, InvalidArgumentError, Option } from "commander";
import { z } from "zod";
import { type Flag, flagName, FLAGS } from "../lib/base/options.ts";

/** A key of `shape` with no flag, such as a job's targets, is left to the command's arguments. */
export function addFlags(command: Command, shape: z.ZodRawShape): Command {
  for (const [name, schema] of Object.entries(shape)) {
    const option = optionFor(name, schema);
    if (option) command.addOption(option);
    const negation = FLAGS.get(schema)?.negation;
    if (negation) command.addOption(new Option(flagName(`no_${name}`), negation));
  }
  return command;
}

/** What was given by a flag, a variable or a config file, as the library takes it. */
export function givenOptions<Shape extends z.ZodRawShape>(
  command: Command,
  shape: Shape,
): z.input<z.ZodObject<Shape>> {
  const given = Object.keys(shape).flatMap((name) => {
    const attribute = new Option(flagName(name)).attributeName();
    const source = command.getOptionValueSource(attribute) ?? "default";
    return source === "default" ? [] : [[name, command.getOptionValue(attribute)]];
  });
  return Object.fromEntries(given);
}

/** Turns a flag's text into the text or number that `schema` takes. Its error names the flag. */
export function flagParser<Schema extends z.core.$ZodType>(
  schema: Schema,
): (text: string) => z.input<Schema> {
  return (text) => {
    const readings = /^\s*[-+]?\.?\d[\d.e+-]*\s*$/i.test(text) ? [text, Number(text)] : [text];
    const faults = readings.map((value) => z.safeParse(schema, value).error);
    if (faults.includes(undefined)) return readings[faults.indexOf(undefined)] as z.input<Schema>;
    throw new InvalidArgumentError(faults.at(-1)!.issues[0].message);
  };
}

function optionFor(name: string, schema: z.core.$ZodType): Option | undefined {
  const layers = [schema];
  while ("innerType" in layers.at(-1)!._zod.def) {
    layers.push(Reflect.get(layers.at(-1)!._zod.def, "innerType"));
  }
  const flag = layers.map((layer) => FLAGS.get(layer)).find(Boolean);
  if (!flag) return undefined;
  const { data: usual, error: isRequired } = z.safeParse(schema, undefined);
  if (!flag.value) return new Option(flagName(usual ? `no_${name}` : name), flag.help);
  const help = usual === undefined ? flag.help : `${flag.help} (default: ${usual})`;
  const option = new Option(`${flagName(name)} ${flag.value}`, help);
  if (flag.env) option.env(flag.env);
  return withParser(option.makeOptionMandatory(!!isRequired), layers.at(-1)!, flag);
}

function withParser(option: Option, schema: z.core.$ZodType, { separator }: Flag): Option {
  if (schema instanceof z.ZodEnum) return option.choices(schema.options as string[]);
  const forms = schema instanceof z.ZodUnion ? schema.options : [schema];
  const list = forms.find((form) => form instanceof z.ZodArray);
  if (!list) return option.argParser(flagParser(schema));
  return option.argParser((text, earlier: unknown[] = []) => [
    ...earlier,
    ...(separator ? text.split(separator) : [text]).map(flagParser(list.element)),
  ]);
}
