import { existsSync } from "node:fs";
import { exportDraft } from "../variant/draft.ts";
import { exportVariant } from "../variant/library.ts";
import { resolveTarget } from "../variant/target.ts";
import type { Variant } from "../variant/variant.ts";
import { lastChoice } from "./choice.ts";

/** As `exportVariant`. If the variant is the last choice, its draft goes with it. */
export async function exportWithDraft(name: string, destination: string): Promise<Variant> {
  const { choice, draft } = await lastChoice().catch(() => undefined) ?? {};
  const exported = await exportVariant(name, destination);
  if (!draft || ![choice!.path!, draft.path].every(existsSync)) return exported;
  if ((await resolveTarget(choice!.path!)).id === exported.id) {
    await exportDraft(draft.path, exported);
  }
  return exported;
}
