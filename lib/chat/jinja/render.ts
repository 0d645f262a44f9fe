/**
 * Runs a Jinja template as Transformers does. The library only parses it: its own interpreter
 * rounds long numbers, and differs from Python on many real templates.
 */
import { Template } from "@huggingface/jinja";
import { filter, GLOBALS, member, method, test } from "./builtins.ts";
import { brief, compare, contains, type Dict, equal, fromJson, isTrue } from "./values.ts";
import { itemsOf, numberOf, str, textOf, type Value } from "./values.ts";

/** The library does not export the types of its syntax tree. */
// deno-lint-ignore no-explicit-any
type Node = { type: string } & Record<string, any>;
/** An inner scope has the outer one as its prototype. */
type Scope = Record<string, Value>;

/** `text` is applied to each string in `variables`, but not to those in `constants`. */
export type Render = (
  variables: object,
  constants?: object,
  text?: (text: string) => string,
) => string;

export function compileTemplate(source: string): Render {
  const { body } = new Template(source).parsed;
  return (variables, constants = {}, text) => {
    const scope: Scope = Object.assign(Object.create(null), GLOBALS);
    for (const [name, value] of Object.entries(variables)) scope[name] = fromJson(value, text);
    return capture(body, Object.assign(scope, constants));
  };
}

function capture(body: Node[], scope: Scope): string {
  const output: string[] = [];
  run(body, scope, output);
  return output.join("");
}

/** Returns the `break` or `continue` that ended it, if any did. */
function run(body: Node[], scope: Scope, output: string[]): string | undefined {
  for (const node of body) {
    switch (node.type) {
      case "Comment":
        break;
      case "Break":
      case "Continue":
        return node.type;
      case "If": {
        const branch = isTrue(evaluate(node.test, scope)) ? node.body : node.alternate;
        const jump = run(branch, scope, output);
        if (jump) return jump;
        break;
      }
      case "For":
        loop(node, scope, output);
        break;
      case "Set": {
        const value = node.value
          ? evaluate(node.value, scope)
          : capture(node.body, Object.create(scope));
        assign(node.assignee, value, scope);
        break;
      }
      case "Macro":
        scope[node.name.value] = macro(node.args, node.body, scope);
        break;
      case "CallStatement":
        output.push(str(call(node.call, scope, macro(node.callerArgs ?? [], node.body, scope))));
        break;
      case "FilterStatement":
        output.push(str(filtered(node.filter, capture(node.body, Object.create(scope)), scope)));
        break;
      default:
        output.push(str(evaluate(node, scope)));
    }
  }
}

function loop({ loopvar, iterable, body, defaultBlock }: Node, scope: Scope, output: string[]) {
  const scopeOf = (item: Value) => assign(loopvar, item, Object.create(scope));
  const items = iterable.type === "SelectExpression"
    ? itemsOf(evaluate(iterable.lhs, scope))
      .filter((item) => isTrue(evaluate(iterable.test, scopeOf(item))))
    : itemsOf(evaluate(iterable, scope));
  const { length } = items;
  if (!length) run(defaultBlock, Object.create(scope), output);
  for (const [at, item] of items.entries()) {
    const inner = scopeOf(item);
    inner.loop = new Map<Value, Value>([
      ["index", at + 1],
      ["index0", at],
      ["revindex", length - at],
      ["revindex0", length - at - 1],
      ["first", at === 0],
      ["last", at === length - 1],
      ["length", length],
      ["previtem", items[at - 1]],
      ["nextitem", items[at + 1]],
    ]);
    if (run(body, inner, output) === "Break") break;
  }
}

function assign(target: Node, value: Value, scope: Scope): Scope {
  if (target.type === "Identifier") scope[target.value] = value;
  else if (target.type === "TupleLiteral") {
    const items = itemsOf(value);
    target.value.forEach((each: Node, at: number) => assign(each, items[at], scope));
  } else (evaluate(target.object, scope) as Dict).set(target.property.value, value);
  return scope;
}

function macro(parameters: Node[], body: Node[], outer: Scope): Value {
  return (given, named) => {
    const scope: Scope = Object.create(outer);
    const kwargs = new Map(named);
    for (const [at, { key, value }] of parameters.entries()) {
      const name = key?.value ?? value;
      if (at < given.length) scope[name] = given[at];
      else scope[name] = kwargs.delete(name) ? named.get(name) : key && evaluate(value, scope);
    }
    if (kwargs.delete("caller")) scope.caller = named.get("caller");
    return capture(body, Object.assign(scope, { kwargs, varargs: given.slice(parameters.length) }));
  };
}

function argumentsOf(nodes: Node[], scope: Scope): [Value[], Dict] {
  const [given, named]: [Value[], Dict] = [[], new Map()];
  for (const node of nodes) {
    if (node.type === "KeywordArgumentExpression") {
      named.set(node.key.value, evaluate(node.value, scope));
    } else if (node.type === "KeywordSpreadExpression") {
      for (const [key, value] of evaluate(node.argument, scope) as Dict) named.set(key, value);
    } else if (node.type === "SpreadExpression") {
      given.push(...itemsOf(evaluate(node.argument, scope)));
    } else given.push(evaluate(node, scope));
  }
  return [given, named];
}

function call({ callee, args }: Node, scope: Scope, caller?: Value): Value {
  // A method comes first, since a schema has both the key `items` and the method.
  const isMethod = callee.type === "MemberExpression" && !callee.computed;
  const name = isMethod ? callee.property.value : callee.value;
  const self = evaluate(isMethod ? callee.object : callee, scope);
  const callable = isMethod ? method(self, name) ?? member(self, name) : self;
  if (typeof callable !== "function") throw new TypeError(`it calls ${name}() of ${brief(self)}`);
  const [given, named] = argumentsOf(args, scope);
  return callable(given, caller ? named.set("caller", caller) : named);
}

function filtered(node: Node, value: Value, scope: Scope): Value {
  return filter((node.callee ?? node).value, value, ...argumentsOf(node.args ?? [], scope));
}

function evaluate(node: Node, scope: Scope): Value {
  const of = (inner: Node) => evaluate(inner, scope);
  switch (node.type) {
    case "Identifier":
      return scope[node.value];
    case "StringLiteral":
    case "IntegerLiteral":
    case "FloatLiteral":
      return node.value;
    case "ArrayLiteral":
    case "TupleLiteral":
      return node.value.map(of);
    case "ObjectLiteral":
      return new Map([...node.value].map(([key, value]) => [of(key), of(value)]));
    case "MemberExpression": {
      const { object, property, computed } = node;
      if (property.type !== "SliceExpression") {
        return member(of(object), computed ? of(property) : property.value);
      }
      const { start, stop, step } = property;
      return slice(of(object), ...[start, stop, step].map((bound) => bound && of(bound)));
    }
    case "CallExpression":
      return call(node, scope);
    case "FilterExpression":
      return filtered(node.filter, of(node.operand), scope);
    case "TestExpression":
      return test(node.test.value, of(node.operand)) !== node.negate;
    case "SelectExpression":
      return isTrue(of(node.test)) ? of(node.lhs) : undefined;
    case "Ternary":
      return of(isTrue(of(node.condition)) ? node.trueExpr : node.falseExpr);
    case "UnaryExpression": {
      const [operator, value] = [node.operator.value, of(node.argument)];
      return operator === "not" ? !isTrue(value) : OPERATORS[operator](0, value);
    }
    case "BinaryExpression": {
      const [operator, left] = [node.operator.value, of(node.left)];
      if (operator === "and") return isTrue(left) ? of(node.right) : left;
      if (operator === "or") return isTrue(left) ? left : of(node.right);
      return OPERATORS[operator](left, of(node.right));
    }
  }
  throw new SyntaxError(`Lathe's Jinja has no ${node.type}`);
}

function slice(value: Value, ...[start, stop, stride]: Value[]): Value {
  const [items, step] = [itemsOf(value), numberOf(stride ?? 1)];
  // Going backwards, a bound counts from the other end.
  const bound = (at: Value) =>
    at === undefined || at === null ? undefined : step < 0 ? -1 - numberOf(at) : numberOf(at);
  const taken = (step < 0 ? items.reverse() : items).slice(bound(start), bound(stop))
    .filter((_, at) => at % step === 0);
  return typeof value === "string" ? taken.join("") : taken;
}

const numeric = (operate: (a: number, b: number) => number) => (a: Value, b: Value) =>
  operate(numberOf(a), numberOf(b));

const OPERATORS: Record<string, (a: Value, b: Value) => Value> = {
  "==": equal,
  "!=": (a, b) => !equal(a, b),
  "<": (a, b) => compare(a, b) < 0,
  ">": (a, b) => compare(a, b) > 0,
  "<=": (a, b) => compare(a, b) <= 0,
  ">=": (a, b) => compare(a, b) >= 0,
  "in": (a, b) => contains(b, a),
  "not in": (a, b) => !contains(b, a),
  "~": (a, b) => str(a) + str(b),
  "+"(a, b) {
    if (typeof a === "string" || typeof b === "string") return textOf(a) + textOf(b);
    return Array.isArray(a) && Array.isArray(b) ? [...a, ...b] : numberOf(a) + numberOf(b);
  },
  "*": (a, b) =>
    typeof a === "string" ? a.repeat(Math.max(0, numberOf(b))) : numberOf(a) * numberOf(b),
  "-": numeric((a, b) => a - b),
  "/": numeric((a, b) => a / b),
  "//": numeric((a, b) => Math.floor(a / b)),
  "%": numeric((a, b) => a - b * Math.floor(a / b)),
  "**": numeric((a, b) => a ** b),
};
