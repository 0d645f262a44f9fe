// Which models are to be in memory. No clock, process or socket, so a test can replay any traffic.
import { sum } from "../../math/stats.ts";

export interface Need {
  name: string;
  /** The most that the model takes when it is loaded. */
  bytes: number;
}

export interface Resident extends Need {
  state: "loading" | "busy" | "idle" | "unloading";
  /** It stays for as long as the server does. */
  pinned?: boolean;
}

export interface Placement {
  /** The models whose waiting requests go on now. Each that is not resident is to be loaded. */
  admit: string[];
  unload: string[];
}

/**
 * The oldest request that lacks room picks the models that must leave. They take no new request, and
 * no later model is loaded, so its wait ends when their present requests do.
 *
 * @param residents The one that was last given a request comes last.
 * @param waiting Oldest first. Each must fit beside the pinned models.
 */
export function place(
  residents: readonly Resident[],
  waiting: readonly Need[],
  limitBytes: number,
): Placement {
  const inState = (wanted: Resident["state"]) => residents.filter(({ state }) => state === wanted);
  const admit = new Set<string>();
  let freeBytes = limitBytes - bytesOf(residents);
  let leaving: Resident[] | undefined;
  for (const { name, bytes } of waiting) {
    if (admit.has(name)) continue;
    const resident = residents.find((each) => each.name === name);
    if (resident && resident.state !== "unloading") {
      if (!leaving?.includes(resident)) admit.add(name);
    } else if (leaving) continue;
    else if (!resident && bytes <= freeBytes) {
      admit.add(name);
      freeBytes -= bytes;
    } else {
      const candidates = [...inState("idle"), ...inState("busy"), ...inState("loading")]
        .filter(({ name, pinned }) => !pinned && !admit.has(name));
      leaving = enoughOf(candidates, bytes - freeBytes - bytesOf(inState("unloading")));
    }
  }
  // One swap at a time: meanwhile the others still answer, and the next swap serves more requests.
  const idle = inState("loading").length ? [] : inState("idle");
  return {
    admit: [...admit],
    unload: idle.filter((each) => leaving?.includes(each)).map(({ name }) => name),
  };
}

/** The first ones that have so many bytes together, less any that are then not needed. */
function enoughOf(candidates: readonly Resident[], bytes: number): Resident[] {
  let chosen = [...candidates];
  for (const each of candidates.toReversed()) {
    if (bytesOf(chosen) - each.bytes >= bytes) chosen = chosen.filter((other) => other !== each);
  }
  return chosen;
}

function bytesOf(models: readonly Need[]): number {
  return sum(models.map(({ bytes }) => bytes));
}
