// Gives contenders turns at the same prompts, so that a drift in the machine's speed hits all alike.
import { setTimeout as sleep } from "node:timers/promises";
import { note, progress } from "../../../lib/base/progress.ts";
import { profileHost } from "../../../lib/host/profile.ts";
import { defaultText } from "../../../lib/model/corpus.ts";
import type { Tokenizer } from "../../../lib/model/tokenizer.ts";
import type { Contender, Test } from "./contenders.ts";
import type { Turns } from "./scores.ts";

/** The threads of the last contender spin for a while after its last step. */
const PAUSE_MS = 100;
/** A setting that never reaches this share of its contender's best takes no more turns at a test. */
const KEPT_SHARE = 0.85;

export async function takeTurns(
  tokenizer: Tokenizer,
  tests: Record<string, Test>,
  field: Contender[],
  rounds: number,
): Promise<{ turns: Turns[]; bandwidth: number }> {
  const text = tokenizer.encode(defaultText("evaluation").slice(0, 100_000));
  let offset = 0;
  const prompt = (tokens: number) => {
    if (offset + tokens > text.length) offset = 0;
    return text.slice(offset, offset += tokens);
  };
  let turns: Turns[] = Object.entries(tests).flatMap(([name, test]) =>
    field.map((contender) => ({ name, test, contender, speeds: [] }))
  );
  note(`Warming up ${[...new Set(field.map(({ name }) => name))].join(", ")}`);
  for (const { run } of field) {
    await run({ kind: "serve", promptTokens: 32, clients: 1 }, [prompt(32)]);
  }
  using bar = progress("Timing", rounds);
  let bandwidth = 0;
  for (let round = 0; round < rounds; round++) {
    bandwidth = Math.max(bandwidth, (await profileHost()).bandwidth_gb_per_s);
    for (const [test, same] of Map.groupBy(turns, ({ test }) => test)) {
      const prompts = Array.from({ length: test.clients }, () => prompt(test.promptTokens));
      await using _neighbour = test.hasNeighbour ? busyProcess() : undefined;
      for (const { contender, speeds } of round % 2 ? same.reverse() : same) {
        await sleep(PAUSE_MS);
        speeds.push(await contender.run(test, prompts));
        bar.advance(1 / turns.length);
      }
    }
    turns = turns.filter(({ test, contender, speeds }) =>
      turns.every((other) =>
        other.test !== test || other.contender.name !== contender.name ||
        Math.max(...speeds) >= KEPT_SHARE * Math.max(...other.speeds)
      )
    );
  }
  return { turns, bandwidth };
}

function busyProcess(): Deno.ChildProcess {
  return new Deno.Command(Deno.execPath(), { args: ["eval", "--no-config", "for (;;);"] }).spawn();
}
