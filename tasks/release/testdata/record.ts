// Wrote the lists beside it, from a checkout of the first release (commit b752d4e):
//   deno run -A tasks/release/testdata/record.ts CHECKOUT commands routes exports keys
// and `tensors` from the second (fbb8a2a).
import { resolve } from "node:path";
import { tempHome } from "../../../lib/base/testing.ts";
import { commands, exports, routes } from "../interface.ts";
import { keys, tensors } from "../outputs.ts";
import { Checkout, sample } from "../testing.ts";

const [root, ...names] = Deno.args;
const lists = { commands: (lathe: Checkout) => commands(lathe), routes, exports, keys, tensors };
for (const [name, list] of Object.entries(lists)) {
  if (!names.includes(name)) continue;
  await using home = await tempHome();
  const facts = await list(new Checkout(resolve(root)), home.path);
  Deno.writeTextFileSync(sample(`${name}.json`), JSON.stringify(facts, null, 1) + "\n");
}
