/** Holds what the first release offers. testdata/record.ts wrote the lists; never shorten one. */
import { tempHome } from "../../lib/base/testing.ts";
import { commands, exports, routes } from "./interface.ts";
import { assertHolds, Checkout } from "./testing.ts";

const lathe = new Checkout();

Deno.test("every command and flag of the first release is still offered", async () => {
  assertHolds("commands", await commands(lathe));
});

Deno.test("every route of the first release keeps its request and response keys", async () => {
  await using _home = await tempHome();
  assertHolds("routes", await routes(lathe));
});

Deno.test("every export of the first release is still there", async () => {
  assertHolds("exports", await exports(lathe));
});
