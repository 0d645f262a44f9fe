// Wrote the lists beside it, from a checkout of the first release (commit b752d4e):
//   deno run -A tasks/release/testdata/record.ts CHECKOUT
import { resolve } from "node:path";
import { tempHome } from "../../../lib/base/testing.ts";
import { commands, exports, routes } from "../interface.ts";
import { Checkout, sample } from "../testing.ts";

const lathe = new Checkout(resolve(Deno.args[0]));
for (const [name, list] of Object.entries({ commands, routes, exports })) {
  await using _home = await tempHome();
  Deno.writeTextFileSync(sample(`${name}.json`), JSON.stringify(await list(lathe), null, 1) + "\n");
}
