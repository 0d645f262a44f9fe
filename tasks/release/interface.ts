/** Lists what a checkout offers: its commands and flags, its routes, and its exports. */
import type { Command, Option } from "commander";
import type { Checkout, Facts } from "./testing.ts";

/** Each command's aliases and flags, with their choices and variables. Any `promised` choice is tried. */
export async function commands(lathe: Checkout, promised: Facts = {}): Promise<Facts> {
  const facts: Facts = {};
  function add(command: Command, parent: string): void {
    const name = `${parent} ${command.name()}`;
    facts[name] = [
      ...command.aliases().map((alias) => `alias ${alias}`),
      ...command.options.flatMap(({ long, argChoices = [], envVar, parseArg }) => [
        long!,
        ...argChoices.map((choice) => `${long} ${choice}`),
        ...(promised[name] ?? []).filter((fact) => {
          const [flag, choice] = fact.split(" ");
          return flag === long && /^\w/.test(choice ?? "") && !argChoices.length &&
            takes(parseArg, choice);
        }),
        ...(envVar ? [`${long} $${envVar}`] : []),
      ]),
    ];
    for (const each of command.commands) add(each, name);
  }
  // A process for each command's help would take half a minute.
  for (const path of [[], ["bench"]]) {
    for (
      const name of (await lathe.run(...path, "--help")).match(/(?<=^ {2})(?!help |lathe )\w+/gm)!
    ) {
      const { default: command } = await lathe.import(`${["tasks", ...path, name].join("/")}.ts`);
      add(command, ["lathe", ...path].join(" "));
    }
  }
  return facts;
}

function takes(parse: Option["parseArg"], choice: string): boolean {
  try {
    return parse?.(choice, undefined) !== undefined;
  } catch {
    return false;
  }
}

interface Schema {
  $ref?: string;
  properties?: Record<string, Schema>;
  additionalProperties?: Schema | boolean;
  items?: Schema;
  enum?: unknown[];
  const?: unknown;
  anyOf?: Schema[];
  oneOf?: Schema[];
  allOf?: Schema[];
}

interface Body {
  content?: Record<string, { schema?: Schema }>;
}

interface Operation {
  parameters?: { in: string; name: string }[];
  requestBody?: Body;
  responses: Record<string, Body>;
}

/** These answer, but the OpenAPI document need not list them. */
const PAGES = ["/openapi.json", "/docs", "/metrics"];

/** Each route's parameters, and the keys and enumerated values of its request and responses. */
export async function routes(lathe: Checkout): Promise<Facts> {
  await using server = await lathe.serve("--no-model");
  const document = await (await fetch(`${server.url}/openapi.json`)).json();

  function keys(schema: Schema, at: string, within: string[] = []): string[] {
    if (schema.$ref) {
      if (within.includes(schema.$ref)) return [at];
      const target = document.components.schemas[schema.$ref.split("/").at(-1)!];
      return keys(target, at, [...within, schema.$ref]);
    }
    const { properties = {}, additionalProperties: rest, items } = schema;
    const values = schema.enum ?? ("const" in schema ? [schema.const] : []);
    const branches = [schema.anyOf, schema.oneOf, schema.allOf].flatMap((list) => list ?? []);
    return [
      at,
      ...values.map((value) => `${at} = ${value}`),
      ...Object.entries(properties).flatMap(([key, each]) => keys(each, `${at}.${key}`, within)),
      ...(typeof rest === "object" ? keys(rest, `${at}.*`, within).slice(1) : []),
      ...(items ? keys(items, `${at}[]`, within) : []),
      ...branches.flatMap((branch) => keys(branch, at, within)),
    ];
  }
  const bodyKeys = (name: string, { content = {} }: Body = {}) =>
    Object.entries(content).flatMap(([type, { schema = {} }]) =>
      keys(schema, type === "application/json" ? name : `${name}(${type})`)
    );

  const facts: Facts = {};
  for (const page of PAGES) {
    const response = await fetch(server.url + page);
    await response.arrayBuffer();
    if (response.ok) facts[`GET ${page}`] = [];
  }
  for (const [path, methods] of Object.entries<Record<string, Operation>>(document.paths)) {
    for (const [method, { parameters = [], requestBody, responses }] of Object.entries(methods)) {
      facts[`${method.toUpperCase()} ${path}`] = [
        ...new Set([
          ...parameters.map((parameter) => `${parameter.in} ${parameter.name}`),
          ...bodyKeys("request", requestBody),
          ...Object.entries(responses).flatMap(([status, body]) => bodyKeys(status, body)),
        ]),
      ];
    }
  }
  return facts;
}

export async function exports(lathe: Checkout): Promise<Facts> {
  const facts: Facts = {};
  for (const path of ["lib/mod.ts", "lib/notebook/mod.ts"]) {
    facts[path] = Object.keys(await lathe.import(path));
  }
  return facts;
}
