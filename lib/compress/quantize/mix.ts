// Which matrices deserve more bits than the rest.
import { elementCount, type Shape, tensorSpecs } from "../../model/transformer.ts";

/**
 * A step's time grows by the same amount for each weight that is read at 8 bits rather than 4, so the
 * most KL per millisecond is the most KL per weight. A larger share only ever adds sites.
 */
export function preciseSites(
  shape: Shape,
  share: number,
  gains?: Record<string, number>,
  except?: string,
): Set<string> {
  const sizes = new Map<string, number>();
  for (const spec of tensorSpecs(shape)) {
    const site = spec.input;
    if (site && site !== except) sizes.set(site, (sizes.get(site) ?? 0) + elementCount(spec));
  }
  const rate = (site: string) => gains ? gains[site] / sizes.get(site)! : 1 / sizes.get(site)!;
  let room = share * [...sizes.values()].reduce((sum, size) => sum + size);
  const chosen = new Set<string>();
  for (const site of [...sizes.keys()].sort((a, b) => rate(b) - rate(a))) {
    if (sizes.get(site)! / 2 > room) break;
    room -= sizes.get(site)!;
    chosen.add(site);
  }
  return chosen;
}

/** GPT-2's head reads a few channels far louder than the rest, and GGUF cannot rescale a tied table. */
export function hasLoudHead({ family, tiedHead }: Shape): boolean {
  return family === "gpt2" && tiedHead;
}
