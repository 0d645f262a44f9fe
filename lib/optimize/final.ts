// The end of a search: only what was timed in turns with its rivals may be chosen.
import { describeLoad, type HostLoad } from "../host/load.ts";

/** They are all in memory at once, beside the yardsticks. */
const FINALISTS = 2;
const MAX_RACES = 3;

/** What the final needs of a search, whose entrants are variants with their settings. */
export interface Contest<Entrant> {
  /** These run in every race. */
  yardsticks: Entrant[];
  /** Those that may be chosen, by their latest figures. */
  bestFirst(): Entrant[];
  /** Whether the search, and not the user, gave it fewer threads than the host has. */
  sparesThreads(entrant: Entrant): boolean;
  withAllThreads(entrant: Entrant): Promise<Entrant>;
  /** Replaces the field's timings. */
  race(field: Entrant[]): Promise<HostLoad>;
  /** Takes the slow measurements of whichever leads among these. They may cost it the lead. */
  prove(finalists: Entrant[]): Promise<void>;
}

export function fieldOf<Entrant>(yardsticks: Entrant[], bestFirst: Entrant[]): Entrant[] {
  const others = bestFirst.filter((entrant) => !yardsticks.includes(entrant));
  return [...new Set([...yardsticks, ...others.slice(0, FINALISTS)])];
}

/** Races until the leader is one that ran. Gives those that may win, and the last race's load. */
export async function holdFinal<Entrant>(
  contest: Contest<Entrant>,
): Promise<{ finalists: Entrant[]; load?: string }> {
  let load: string | undefined;
  // Fewer threads win only for as long as other work takes the cores.
  const mayWin = (entrant: Entrant) => !load || !contest.sparesThreads(entrant);
  const bestFirst = () => contest.bestFirst().filter(mayWin);
  for (let races = 1;; races++) {
    const field = fieldOf(contest.yardsticks, bestFirst());
    const leaders = bestFirst().filter((entrant) => field.includes(entrant)).slice(0, FINALISTS);
    for (const entrant of leaders.filter(contest.sparesThreads)) {
      const twin = await contest.withAllThreads(entrant);
      if (!field.includes(twin)) field.push(twin);
    }
    load = describeLoad(await contest.race(field));
    const finalists = field.filter(mayWin);
    await contest.prove(finalists);
    const [leader] = bestFirst();
    if (!leader || finalists.includes(leader) || races === MAX_RACES) return { finalists, load };
  }
}
