import assert from "node:assert/strict";
import { z } from "zod";
import { BYTES, NAME, option, parseOptions, SHARE, toggle, wholeNumber } from "./options.ts";

const SCHEMA = z.strictObject({
  api_key: option(NAME, "<key>", ""),
  max_loss: option(SHARE, "<share>", ""),
  max_memory: option(BYTES, "<size>", ""),
  port: option(wholeNumber(0, 65535), "<n>", "").default(8000),
  save: toggle("").default(true),
});

Deno.test("an unknown option is refused, with the name that was meant", () => {
  for (const name of ["apiKey", "api-key", "API_KEY", "api_keys", "apikye"]) {
    assert.throws(() => parseOptions(SCHEMA, { [name]: "k" }), {
      name: "InputError",
      message: `There is no option ${name}: did you mean api_key?`,
    });
  }
  assert.throws(() => parseOptions(SCHEMA, { colour: 1 }), /the options are api_key, max_loss/);
  assert.throws(() => parseOptions(SCHEMA, "model"), /must be an object/);
});

Deno.test("a number means what its text would, and is refused where that is", () => {
  const parsed = (options) => parseOptions(SCHEMA, options);
  assert.deepEqual(parsed({ max_loss: 0.05, max_memory: 2e9, api_key: null }), {
    max_loss: 0.05,
    max_memory: 2e9,
    port: 8000,
    save: true,
  });
  assert.equal(parsed({ max_loss: 1e-7 }).max_loss, 1e-7);
  assert.equal(parsed({ max_loss: "500%" }).max_loss, 5);
  assert.throws(() => parsed({ max_loss: 5 }), /max_loss: "5" is ambiguous as a share: write 5%/);
  assert.throws(() => parsed({ max_loss: -0.1 }), /is not a share/);
  assert.throws(() => parsed({ max_memory: 0 }), /is not a size/);
  assert.throws(() => parsed({ port: 70000 }), /port: It must be a whole number from 0 to 65535/);
  assert.throws(() => parsed({ save: "no" }), /save: It must be true or false/);
});
