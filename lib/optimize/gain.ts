// The headline of a result: what its choice gains over the stock file, which needs no search.
import { formatBytes, formatPercent } from "../base/units.ts";
import { rounded } from "../measure/footprint.ts";
import { engineOf } from "../runtimes/registry.ts";
import { figuresOf } from "./budget.ts";
import type { Gain, Outcome, Result } from "./result.ts";

/** Speeds that are closer than this share count as the same. */
export const SAME_SPEED = 0.03;

type Compared = Pick<Result, "choice" | "draft" | "stock" | "peer">;

export function gainOf({ choice, draft, stock, peer }: Compared): Gain | undefined {
  if (!choice || !stock) return undefined;
  const stepMs = (outcome: Outcome) => figuresOf(outcome).latencyMs;
  const chat = stock.chat && choice.chat && (draft ?? choice.chat);
  const overStock = chat
    ? stock.chat!.ms_per_token / chat.ms_per_token
    : stepMs(stock) / stepMs(choice);
  // llama.cpp does not guess ahead unasked, so a chat costs it a step for each token.
  const tokenMs = chat ? chat.ms_per_token : stepMs(choice);
  return {
    over_stock: rounded(overStock, 3),
    ...peer && { over_peer: rounded(stepMs(peer) / tokenMs, 3) },
    basis: chat ? "chats" : "steps",
  };
}

/** Call it once the choice and its draft are settled. */
export function withGain<T extends Compared & Pick<Result, "reasons">>(result: T): T {
  const gain = gainOf(result);
  return gain
    ? { ...result, gain, reasons: [describeGain(result, gain), ...result.reasons] }
    : result;
}

export function engineLabel({ runtime, settings }: Outcome): string {
  const engine = engineOf(runtime, settings);
  if (settings.gpu_layers) return `${engine} with the GPU`;
  return engine === "lathe" ? "Lathe's engine" : engine;
}

function describeGain({ choice, draft, stock }: Compared, gain: Gain): string {
  const times = (ratio: number) => `${ratio.toFixed(2)} times`;
  const [own, other] = [figuresOf(choice!), figuresOf(stock!)];
  const engine = engineLabel(stock!);
  const overPeer = !engine.startsWith("llama.cpp") && gain.over_peer && times(gain.over_peer);
  const isStock = choice!.path === stock!.path;
  if (isStock && !draft && JSON.stringify(choice!.settings) === JSON.stringify(stock!.settings)) {
    return "Nothing was gained over the stock Q4_K_M file, so that is the choice." +
      (overPeer ? ` On ${engine} it has ${overPeer} its speed on llama.cpp.` : "");
  }
  const subject = draft ? "With its draft, the choice" : "The choice";
  const speed = `${subject} has ${times(gain.over_stock)} the speed of the stock Q4_K_M file on ` +
    `${engine}${overPeer ? `, and ${overPeer} its speed on llama.cpp` : ""}` +
    `${gain.basis === "chats" ? ", on chats" : ""}${choice!.measured ? "" : ", by prediction"}.`;
  const verdict = Math.abs(gain.over_stock - 1) <= SAME_SPEED ? " So no speed was gained." : "";
  return speed + verdict +
    (isStock
      ? " Its weights are that file's."
      : ` It takes ${formatBytes(own.memoryBytes + (draft?.memory_bytes ?? 0))} against ` +
        `${formatBytes(other.memoryBytes)}, and loses ${formatPercent(own.loss)} against ` +
        `${formatPercent(other.loss)}.`);
}
