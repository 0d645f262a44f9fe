import assert from "node:assert/strict";
import * as fc from "fast-check";
import { sum } from "../../math/stats.ts";
import { place } from "./placement.ts";

const LIMIT = 10;
const [MAX_WORK, LOAD, UNLOAD] = [5, 3, 2];

/** Clients ask again as soon as they are answered, for ever. Gives the longest wait, in ticks. */
function simulate({ sizes, pinnedSize, clients }) {
  const models = [pinnedSize, ...sizes.map((size) => Math.min(size, LIMIT - pinnedSize))]
    .map((bytes, index) => ({ name: `m${index}`, bytes }));
  let residents = [{ ...models[0], pinned: true, readyAt: 0, busyUntil: 0, goneAt: Infinity }];
  const users = clients.map((script) => ({ script, turn: 0, freeAt: 0 }));
  let [waiting, longest] = [[], 0];
  for (let now = 0; now < 400; now++) {
    residents = residents.filter(({ goneAt }) => goneAt > now);
    for (const user of users.filter(({ freeAt }) => freeAt <= now)) {
      const [model, work] = user.script[user.turn++ % user.script.length];
      user.freeAt = Infinity;
      waiting.push({ ...models[model % models.length], user, work, since: now });
    }
    for (const each of residents) {
      const working = each.readyAt > now ? "loading" : each.busyUntil >= now ? "busy" : "idle";
      each.state = each.goneAt < Infinity ? "unloading" : working;
    }
    const { admit, unload } = place(residents, waiting, LIMIT);
    for (const each of residents.filter(({ name }) => unload.includes(name))) {
      assert.ok(each.state === "idle" && !each.pinned && !admit.includes(each.name));
      each.goneAt = now + UNLOAD;
    }
    for (const name of admit) {
      const own = waiting.filter((each) => each.name === name);
      const resident = residents.find((each) => each.name === name) ??
        { name, bytes: own[0].bytes, readyAt: now + LOAD, busyUntil: 0, goneAt: Infinity };
      assert.equal(resident.goneAt, Infinity);
      for (const { user, work } of own) user.freeAt = Math.max(now, resident.readyAt) + work;
      resident.busyUntil = Math.max(resident.busyUntil, ...own.map(({ user }) => user.freeAt));
      residents = [...residents.filter((each) => each !== resident), resident];
      waiting = waiting.filter((each) => !own.includes(each));
    }
    assert.ok(sum(residents.map(({ bytes }) => bytes)) <= LIMIT);
    longest = Math.max(longest, now - (waiting[0]?.since ?? now));
  }
  return longest;
}

Deno.test("under endless traffic memory is kept, no busy model leaves, and no request starves", () => {
  const request = fc.tuple(fc.nat(5), fc.integer({ min: 1, max: MAX_WORK }));
  const traffic = fc.record({
    sizes: fc.array(fc.integer({ min: 1, max: LIMIT }), { minLength: 2, maxLength: 5 }),
    pinnedSize: fc.nat(3),
    clients: fc.array(fc.array(request, { minLength: 1, maxLength: 3 }), { minLength: 2 }),
  });
  fc.assert(
    fc.property(traffic, (each) => {
      // Each model may have one turn before a request's own does.
      assert.ok(simulate(each) <= (each.sizes.length + 1) * (LOAD + MAX_WORK + UNLOAD + 2));
    }),
    { seed: 1, numRuns: 150 },
  );
});

Deno.test("the idle leave before the busy, the least recent first, and no more than it takes", () => {
  const resident = (name, bytes, state = "idle") => ({ name, bytes, state });
  const unloaded = (bytes, ...residents) => place(residents, [{ name: "x", bytes }], LIMIT).unload;
  assert.deepEqual(unloaded(3, resident("a", 3, "busy"), resident("b", 3), resident("c", 3)), [
    "b",
  ]);
  assert.deepEqual(unloaded(6, resident("small", 2), resident("large", 8)), ["large"]);
  assert.deepEqual(unloaded(5, resident("a", 5, "unloading"), resident("b", 5)), []);
  assert.deepEqual(unloaded(2, resident("a", 5), resident("b", 3)), []);
});
