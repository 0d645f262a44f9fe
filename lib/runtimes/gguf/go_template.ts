// Turns a TEMPLATE of Ollama's, which is in Go's template language, into Jinja that gives the same
// text. What the template sees is defined by template/template.go in Ollama's source.

/** Joins the messages of one role in a row, and sets the fields that a template starts from. */
const PRELUDE = String.raw`
{%- macro show(value) %}{{ value if value is string else value | tojson(separators=(",", ":")) }}{% endmacro %}
{%- set go = namespace(messages=[], think=enable_thinking | default(true), is_think_set=true) %}
{%- for message in messages %}
  {%- set last = go.messages[-1] if go.messages else none %}
  {%- if last and last.role == message.role and last.role != "tool" and not message.tool_calls %}
    {%- set go.messages = go.messages[:-1] + [{"role": last.role, "content": last.content ~ "\n\n" ~ message.content}] %}
  {%- else %}{% set go.messages = go.messages + [message] %}{% endif %}
{%- endfor %}`;

const WHOLE_CHAT = String.raw`
{%- set go.system = go.messages | selectattr("role", "equalto", "system") | map(attribute="content") | join("\n\n") %}`;

/** A template that does not mention .Messages is run once for each exchange. */
const eachExchange = (body: string) => `
{%- set chat = go.messages %}
{%- for message in chat %}
  {%- if message.role == "system" and (go.prompt or go.response) or message.role == "user" and go.response %}${body}
    {%- set go.system = "" %}{% set go.prompt = "" %}{% set go.response = "" %}
  {%- endif %}
  {%- if message.role == "system" %}{% set go.system = message.content %}
  {%- elif message.role == "user" %}{% set go.prompt = message.content %}
  {%- elif message.role == "assistant" %}{% set go.response = message.content %}{% endif %}
{%- endfor %}`;

const STRING = String.raw`"(?:[^"\\]|\\.)*"|` + "`[^`]*`";
const ACTION = new RegExp(
  String.raw`\{\{(-\s)?\s*(/\*[^]*?\*/|(?:${STRING}|[^"${"`"}])*?)(\s-)?\}\}`,
  "g",
);
const WORD = new RegExp(String.raw`${STRING}|:=|\)[.\w]*|[(|,=]|[^\s()|,=:]+`, "g");
/** Where Lathe's name of a field is not Ollama's in snake case. */
const FIELDS: Record<string, string> = { Thinking: "reasoning_content", ToolName: "name" };

const infix = (operator: string) => (...values: string[]) => values.join(` ${operator} `);
const FUNCTIONS: Record<string, (...values: string[]) => string> = {
  and: infix("and"),
  or: infix("or"),
  not: (value) => `not ${value}`,
  eq: (value, ...others) => `${value} in [${others}]`,
  ne: infix("!="),
  lt: infix("<"),
  le: infix("<="),
  gt: infix(">"),
  ge: infix(">="),
  len: (value) => `${value} | length`,
  index: (value, ...keys) => value + keys.map((key) => `[${key}]`).join(""),
  slice: (value, from = "", to = "") => `${value}[${from}:${to}]`,
  json: (value) => `${value} | tojson(separators=(",", ":"))`,
  print: (...values) => values.map((value) => `show(${value})`).join(" ~ "),
  printf: (format, ...values) =>
    format.replace(/%./g, (verb) => {
      if (!"svd".includes(verb[1])) throw new SyntaxError(`printf's ${verb}`);
      return `" ~ show(${values.shift()}) ~ "`;
    }),
  currentDate: () => 'strftime_now("%Y-%m-%d")',
};

/** Throws a `SyntaxError` that names the part which it cannot translate. */
export function jinjaFromGo(source: string): string {
  const mentions = (field: string) =>
    [...source.matchAll(ACTION)].some(([, , action]) => new RegExp(`\\.${field}\\b`).test(action));
  const prelude = PRELUDE + (mentions("Tools") ? "{% set go.tools = tools or [] %}" : "");
  if (mentions("Messages")) return (prelude + WHOLE_CHAT + translate(source)).trim();
  const whole = mentions("Response") ? source : `${source}{{ .Response }}`;
  return (prelude + eachExchange(translate(whole)) + translate(whole, true)).trim();
}

interface Block {
  /** What `.` is. */
  dot: string;
  variables: Record<string, string>;
  end: string;
}

/** @param endsAtResponse Leaves out all that follows the first `.Response`. */
function translate(source: string, endsAtResponse = false): string {
  const blocks: Block[] = [{ dot: "go", variables: { $: "go" }, end: "" }];
  let [output, names] = ["", 0];
  const quoted = (text: string) => JSON.stringify(text);
  const tag = (statement: string) => output += `{% ${statement} %}`;
  const declare = (variable: string) => blocks.at(-1)!.variables[variable] = `go.v${names++}`;
  const find = (variable: string) => {
    const found = blocks.findLast(({ variables }) => variables[variable])?.variables[variable];
    if (found) return found;
    throw new SyntaxError(`the variable ${variable}`);
  };
  const fields = (value: string, path: string) =>
    path.split(".").filter(Boolean).reduce((holder, field) => {
      const key = FIELDS[field] ?? field.replace(/(?<=[a-z])(?=[A-Z])/g, "_").toLowerCase();
      return `(${holder}["${key}"] | default(""))`;
    }, value);

  function operand(words: string[]): string {
    const word = words.shift()!;
    if (word === "(") {
      const inner = pipeline(words);
      return fields(inner, words.shift()!.slice(1));
    }
    if (word[0] === '"') return quoted(JSON.parse(word));
    if (word[0] === "`") return quoted(word.slice(1, -1));
    if (/^(-?\d+|true|false)$/.test(word)) return `(${word})`;
    const [start] = word.split(".");
    if (start && start[0] !== "$") throw new SyntaxError(word);
    return fields(start ? find(start) : blocks.at(-1)!.dot, word.slice(start.length));
  }

  function pipeline(words: string[], ...piped: string[]): string {
    const call = Object.hasOwn(FUNCTIONS, words[0]) ? FUNCTIONS[words.shift()!] : undefined;
    const values = [];
    while (words.length && !"|)".includes(words[0][0])) values.push(operand(words));
    if (!call && values.length !== 1) throw new SyntaxError("a call of a method");
    const value = call ? `(${call(...values, ...piped)})` : values[0];
    if (words[0] !== "|") return value;
    words.shift();
    return pipeline(words, value);
  }

  function act(words: string[]): void {
    const keyword = /^(if|else|end|with|range|break|continue)$/.test(words[0])
      ? words.shift()!
      : "";
    if (keyword === "break" || keyword === "continue") return void tag(keyword);
    if (keyword === "end" || keyword === "else") {
      if (blocks.length < 2) throw new SyntaxError(`a stray ${keyword}`);
      const block = blocks.pop()!;
      if (keyword === "end") return void (output += block.end);
      tag("else");
      const outer = { ...block, dot: blocks.at(-1)!.dot };
      blocks.push(outer);
      if (!words.length) return;
      // One `end` closes both this block and the one that `else if` opens.
      act(words);
      const inner = blocks.pop()!;
      Object.assign(outer, inner, {
        variables: { ...outer.variables, ...inner.variables },
        end: inner.end + outer.end,
      });
      return;
    }
    const assignment = words.splice(0, words.findIndex((word) => /^:?=$/.test(word)) + 1);
    const variables = assignment.filter((word) => word[0] === "$");
    const [value, name] = [pipeline(words), `v${names++}`];
    if (!keyword && !variables.length) return void (output += `{{ show(${value}) }}`);
    tag(`set ${name} = ${value}`);
    let [dot, values] = [keyword === "if" ? blocks.at(-1)!.dot : name, [name]];
    if (keyword === "range") {
      const isMap = `if ${name} is mapping else`;
      tag(`for ${name}_item in (${name} | dictsort(true) ${isMap} ${name})`);
      dot = `(${name}_item[1] ${isMap} ${name}_item)`;
      values = [`${name}_item[0] ${isMap} loop.index0`, dot].slice(-variables.length);
    } else if (keyword) tag(`if ${name}`);
    const end = keyword === "range" ? "{% endfor %}" : "{% endif %}";
    if (keyword) blocks.push({ dot, variables: {}, end });
    const place = assignment.includes(":=") ? declare : find;
    variables.forEach((variable, at) => tag(`set ${place(variable)} = ${values[at]}`));
  }

  let [position, trims] = [0, false];
  const write = (text: string) => output += text && `{{ ${quoted(text)} }}`;
  for (
    const { 0: all, 1: trimsBefore, 2: action, 3: trimsAfter, index } of source.matchAll(ACTION)
  ) {
    const text = source.slice(position, index).replace(trims ? /^[ \t\r\n]+/ : "", "");
    write(trimsBefore ? text.replace(/[ \t\r\n]+$/, "") : text);
    [position, trims] = [index + all.length, Boolean(trimsAfter)];
    if (!action.startsWith("/*")) act(action.match(WORD) ?? []);
    if (endsAtResponse && /^(?!if|else|with|range).*(?<![\w$])\.Response\b/.test(action)) {
      return output + blocks.reverse().map(({ end }) => end).join("");
    }
  }
  if (blocks.length > 1) throw new SyntaxError("a block with no end");
  return write(source.slice(position).replace(trims ? /^[ \t\r\n]+/ : "", ""));
}
