// What Ollama's routes have in common: durations, and streams of a JSON object a line.
import { z } from "zod";

export const NDJSON = "application/x-ndjson";

export function line(object: object): string {
  return `${JSON.stringify(object)}\n`;
}

/** Never zero, since clients divide by it. */
export function nanoseconds(ms: number): number {
  return Math.max(1, Math.round(ms * 1e6));
}

const UNIT_MS = { ns: 1e-6, us: 1e-3, µs: 1e-3, μs: 1e-3, ms: 1, s: 1e3, m: 6e4, h: 36e5 };
const AMOUNT = String.raw`\d+(?:\.\d*)?|\.\d+`;
const TERM = `(${AMOUNT})(${Object.keys(UNIT_MS).join("|")})`;
const ADVICE = 'Give seconds, or a duration such as "10m" or "1h30m"';

export const KEEP_ALIVE = z.union([
  z.number(),
  z.string().max(64).regex(new RegExp(`^[-+]?(${AMOUNT}|(${TERM})+)$`), ADVICE),
], ADVICE).optional().describe("How long the model stays loaded. Below zero is for ever");

/** Seconds, or a duration as Go spells it. */
export function keepAliveMs(value: z.infer<typeof KEEP_ALIVE>): number | undefined {
  if (value === undefined) return undefined;
  let ms = 1000 * Math.abs(Number(value)) || 0;
  for (const [, amount, unit] of `${value}`.matchAll(new RegExp(TERM, "g"))) {
    ms += Number(amount) * UNIT_MS[unit as keyof typeof UNIT_MS];
  }
  return ms && `${value}`.startsWith("-") ? Infinity : ms;
}
