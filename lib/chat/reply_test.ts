import assert from "node:assert/strict";
import * as fc from "fast-check";
import { CALL_FORMATS, type CallFormat } from "./call_formats.ts";
import { ReplyReader, wholeReply } from "./reply.ts";
import { THINKING_FORMATS } from "./thinking_formats.ts";

/** Each as JSON. `any` may have any type, and the last two are strings that look like others. */
const VALUES = {
  id: "1187654321987654321",
  price: "19.90",
  list: '[1e400, "]\\"", {"2": null, "1": true}]',
  note: JSON.stringify('a <b> "c"\\\n𓀀 '),
  none: '""',
  any: '"7 up"',
  code: '"007"',
};
const ARGUMENTS = `{${Object.entries(VALUES).map(([k, v]) => `"${k}": ${v}`).join(", ")}}`;
const TYPES = { id: ["integer"], price: ["number"], list: ["array"], any: ["number", "object"] };
const callable = { names: ["tide"], jsonTypes: (_, key) => new Set(TYPES[key]) };

function written({ open = "", call, separator, close = "", argument, quote, python }: CallFormat) {
  const tagged = Object.entries(VALUES).map(([key, json]) => {
    const [beforeKey, afterKey, beforeValue, afterValue] = argument ?? [];
    const value = json.startsWith('"') ? JSON.parse(json) : json;
    return beforeKey + key + afterKey + beforeValue + value + afterValue;
  });
  const quoted = ARGUMENTS.replace(
    /("(?:[^"\\]|\\.)*")(: )?|, /g,
    (_, text, colon) =>
      !text ? "," : colon ? `${JSON.parse(text)}:` : quote + JSON.parse(text) + quote,
  );
  const keywords = Object.entries(VALUES).map(([key, json]) => `${key}=${json}`).join(", ");
  const values = argument ? tagged.join("") : quote ? quoted : python ? keywords : ARGUMENTS;
  const one = `${call[0]}tide${call[1]}${values}${call[2]}`;
  const calls = separator === undefined ? [one] : Array(9).fill(one);
  return { count: calls.length, text: (open + calls.join(separator) + close).replaceAll("*", "0") };
}

function read(form: object, text: string, end: string, size = 1e4) {
  const reader = new ReplyReader(form, callable);
  const pieces = text.match(new RegExp(`[^]{1,${size}}`, "gu")) ?? [];
  return [...pieces.flatMap((piece) => reader.read(piece)), ...reader.read("", end)];
}

Deno.test("every call reaches the client digit for digit, in every format", () => {
  for (const [callFormat, format] of Object.entries(CALL_FORMATS)) {
    const { text, count } = written(format);
    const calls = Array(count).fill({ name: "tide", arguments: ARGUMENTS });
    for (const size of [1, 2, 7, 1e4]) {
      const reply = wholeReply(read({ callFormat }, `\n${text}`, "stop", size));
      assert.deepEqual(reply, { thinking: "", text: "", calls }, callFormat);
    }
  }
});

Deno.test("wherever a call is cut off, none of it is text, and only whole calls are given", () => {
  for (const [callFormat, format] of Object.entries(CALL_FORMATS)) {
    const characters = [...written(format).text].slice(0, 600);
    for (const words of format.marker ? ["", "Sure."] : [""]) {
      for (let length = 1; length < characters.length; length++) {
        const cut = words + characters.slice(0, length).join("");
        const { text, calls } = wholeReply(read({ callFormat }, cut, "length"));
        assert.equal(text, words, cut);
        for (const call of calls) assert.equal(call.arguments, ARGUMENTS, cut);
      }
    }
  }
});

Deno.test("a long string is passed on before it ends, between tags too", () => {
  const starts = {
    hermes: '<tool_call>{"name": "tide", "arguments": {"note": "Dear all, ',
    qwen_xml: "<tool_call><function=tide><parameter=note>\nDear all, ",
  };
  for (const [callFormat, text] of Object.entries(starts)) {
    assert.deepEqual(new ReplyReader({ callFormat }, callable).read(text), [
      { type: "call", name: "tide" },
      { type: "arguments", text: '{"note": "Dear all, ' },
    ]);
  }
});

Deno.test("Python's literals reach the client as JSON", () => {
  const text = String.raw`<function_calls>tide(a=True, b='it\'s "x"\n', c={'k': [None, -1.50]})`;
  const [call] = wholeReply(read({ callFormat: "olmo3" }, text, "stop", 1)).calls;
  assert.equal(
    call.arguments,
    String.raw`{"a": true, "b": "it's \"x\"\n", "c": {"k": [null, -1.50]}}`,
  );
});

Deno.test("text that only begins like a marker is kept, where the model ended it", () => {
  for (const text of ["a <tool", "<thi", " ", "<"]) {
    assert.equal(wholeReply(read({}, text, "stop", 1)).text, text);
  }
});

Deno.test("wherever thinking is cut off, no part of a marker is given", () => {
  for (const thinkingFormat of Object.values(THINKING_FORMATS)) {
    const { open, close, answerOpen = "", answerClose = "" } = thinkingFormat;
    const whole = `${open}why${close}\n${answerOpen}so${answerClose}`;
    for (let length = 0; length <= whole.length; length++) {
      const { thinking, text } = wholeReply(
        read({ thinkingFormat }, whole.slice(0, length), "length", 3),
      );
      assert.ok("why".startsWith(thinking) && "so".startsWith(text), whole.slice(0, length));
      if (length === whole.length) assert.deepEqual([thinking, text], ["why", "so"]);
    }
  }
});

Deno.test("a reply reads the same however its text arrives", () => {
  const replies = fc.record({
    callFormat: fc.constantFrom(...Object.keys(CALL_FORMATS)),
    thinkingFormat: fc.constantFrom(...Object.values(THINKING_FORMATS)),
    thinking: fc.constantFrom("open", undefined),
  }).chain((form) => {
    const { text } = written(CALL_FORMATS[form.callFormat]);
    const markers = Object.values(form.thinkingFormat);
    const unit = fc.constantFrom(...markers, "<", "\n", "a", text.slice(0, 9), text);
    return fc.tuple(fc.constant(form), fc.string({ unit, maxLength: 6 }));
  });
  const [ends, sizes] = [fc.constantFrom("stop", "length"), fc.integer({ min: 1, max: 9 })];
  fc.assert(
    fc.property(replies, ends, sizes, ([form, text], end, size) => {
      const atOnce = wholeReply(new ReplyReader(form, callable).read(text, end));
      assert.deepEqual(wholeReply(read(form, text, end, size)), atOnce);
    }),
    { seed: 1, numRuns: 500 },
  );
});
