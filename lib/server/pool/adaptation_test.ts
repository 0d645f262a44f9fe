import assert from "node:assert/strict";
import type { Outcome, Result } from "../../optimize/result.ts";
import { Adaptation, type LoadReading, type Position } from "./adaptation.ts";
import { adapt, type Change, eligibleOutcomes } from "./adapt_loop.ts";
import { scriptedDeployment, scriptedServer, until } from "../testing.ts";

const GIB = 2 ** 30;
const CANDIDATES = [10, 6, 3].map((latencyMs) => ({
  threads: 2,
  latencyMs,
  memoryBytes: latencyMs * GIB / 10,
}));
const CALM = { usableThreads: 2, otherCpus: 0, availableBytes: 8 * GIB, active: true };

/** Gives each move as `reading:variant/threads`. */
function simulate(
  readings: number,
  host: (time: number, at: Position) => Partial<LoadReading> & { slowdown?: number },
  limitMs?: number,
): string[] {
  const adaptation = new Adaptation(CANDIDATES, limitMs);
  return Array.from({ length: readings }).flatMap((_, time) => {
    const { position } = adaptation;
    const { slowdown = 1, ...changed } = host(time, position);
    const latencyMs = CANDIDATES[position.index].latencyMs * slowdown *
      (position.threads > 1 ? 1 : 1.5);
    const reading = { ...CALM, latencyMs, ...changed };
    const move = adaptation.observe(reading);
    if (move) adaptation.moved(move, reading);
    return move ? `${time}:${move.index}/${move.threads}` : [];
  });
}

/** Two threads suffer far more than one from a core that is taken. */
const hogged = ({ threads }: Position) => ({ otherCpus: 0.9, slowdown: threads > 1 ? 4 : 1 });

Deno.test("a hogged core costs a thread, which comes back when the core does", () => {
  assert.deepEqual(simulate(99, (t, at) => t >= 10 && t < 50 ? hogged(at) : {}), [
    "12:0/1",
    "59:0/2",
  ]);
});

Deno.test("nothing changes for a short spike, or while the budget holds", () => {
  assert.deepEqual(simulate(99, (t, at) => t % 5 < 2 ? hogged(at) : {}), []);
  assert.deepEqual(simulate(99, (_, at) => hogged(at), 50), []);
});

Deno.test("if one thread misses the limit, the best variant that meets it takes over for a while", () => {
  const moves = simulate(99, (t, at) => t < 50 ? hogged(at) : {}, 12);
  assert.deepEqual(moves.map((move) => move.split(":")[1]), ["0/1", "1/1", "1/2", "0/2"]);
});

Deno.test("a load that comes and goes causes ever fewer changes", () => {
  const moves = simulate(1000, (t, at) => t % 30 < 10 ? hogged(at) : {});
  assert.ok(moves.length >= 2 && moves.length <= 7, `${moves}`);
});

Deno.test("a change that makes things worse is undone, and seldom tried again", () => {
  const moves = simulate(200, (t) => t ? { otherCpus: 0.9, slowdown: 1.3 } : {});
  assert.deepEqual(moves.slice(0, 2), ["3:0/1", "6:0/2"]);
  assert.ok(moves.length <= 4, `${moves}`);
});

Deno.test("fewer usable cores and scarce memory are obeyed", () => {
  assert.deepEqual(simulate(50, () => ({ usableThreads: 1, active: false })), ["2:0/1"]);
  const scarce = (_: number, { index }: Position) => ({
    availableBytes: (index ? 0.45 : 0.05) * GIB,
  });
  assert.deepEqual(simulate(99, scarce), ["2:1/2"]);
});

Deno.test("only built variants within the quality limit are candidates", () => {
  const outcome = (precision: string, loss: number, more = {}) =>
    ({
      precision,
      path: precision === "choice" ? "." : "..",
      measured: {
        quality_loss: loss,
        quality_loss_interval: [loss, loss + 0.01],
        decode_ms_quartiles: [20, 30],
        first_token_ms_quartiles: [1, 2],
      },
      ...more,
    }) as unknown as Outcome;
  const frontier = [
    outcome("too poor", 0.045),
    outcome("fair", 0.03),
    outcome("good", 0.01),
    outcome("gone", 0, { path: "no such folder" }),
    outcome("faulty", 0, { check: { fault: "It loops" } }),
    outcome("choice", 0.02),
  ];
  const limits = { max_quality_loss: 0.05, max_latency_ms: 10 };
  const result = { frontier, choice: frontier.at(-1), limits, objective: "quality" } as Result;
  assert.deepEqual(eligibleOutcomes(result).map(({ precision }) => precision), [
    "choice",
    "good",
    "fair",
  ]);
});

Deno.test("a request in flight finishes on the old engine while new ones go to the next", async () => {
  const [gate, stop, changes] = [
    Promise.withResolvers<void>(),
    new AbortController(),
    [] as Change[],
  ];
  await using server = await scriptedServer({ script: () => 97, onStep: () => gate.promise });
  server.model.deployment.details.threads = 2;
  const inFlight = server.complete({ prompt: "x", max_tokens: 3 });
  await until(() => server.model.busy);
  const adapting = adapt(server.model, {
    alternatives: [{
      threads: 2,
      deploy: (threads) => Promise.resolve(scriptedDeployment({ script: () => 98 }, threads)),
    }],
    changes,
    log() {},
    signal: stop.signal,
    readingMs: 1,
    watchHost: () => () => ({ ...CALM, usableThreads: 1 }),
  });
  await until(() => changes.length);
  assert.equal((await server.complete({ prompt: "x", max_tokens: 3 })).text, "bbb");
  gate.resolve();
  assert.equal((await inFlight).text, "aaa");
  stop.abort();
  await adapting;
  assert.deepEqual(changes.map(({ from, to, reason }) => [from.threads, to.threads, reason]), [
    [2, 1, "The usable cores fell to 1"],
  ]);
});
