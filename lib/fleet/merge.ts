// Brings the rows that workers measured into the local store.
import { existsSync } from "node:fs";
import { mkdir } from "node:fs/promises";
import { homePath } from "../base/paths.ts";
import { note } from "../base/progress.ts";
import type { Row } from "../measure/rows.ts";
import { exportRows, readRows, storePath } from "../measure/store.ts";
import type { FleetAccess } from "./address.ts";
import { connect } from "./task_set.ts";
import { readJobResult } from "./messages.ts";
import { TaskStream } from "./queue.ts";

/** The local rows of a kind of host. */
export async function rowsOfKind(kind: string): Promise<readonly Row[]> {
  return existsSync(storePath(kind)) ? await readRows(storePath(kind)) : [];
}

/** Adds the rows that `choose` picks, given those held. Coordinators on one home take turns. */
export async function mergeRows(
  kind: string,
  choose: (held: readonly Row[]) => Row[],
): Promise<void> {
  await mkdir(homePath("fleet"), { recursive: true });
  using lock = await Deno.open(homePath("fleet", "merge.lock"), { create: true, append: true });
  await lock.lock(true);
  const rows = choose(await rowsOfKind(kind));
  if (rows.length) await exportRows(rows, storePath(kind));
}

/** Copies in the rows of all results that wait on the server, and leaves them for their owner. */
export async function gatherRows(access: FleetAccess): Promise<void> {
  await using connection = await connect(access);
  const results = await TaskStream.open(connection, "results");
  const taskKeys = await results.list();
  for (const [kind, own] of Map.groupBy(taskKeys, ({ kind }) => kind)) {
    const rows: Row[] = [];
    for (const taskKey of own) {
      const answer = readJobResult(taskKey, (await results.get(taskKey))?.text ?? "");
      if (answer.error === undefined) rows.push(...answer.rows);
    }
    await mergeRows(kind, (held) => {
      // A late duplicate of a job has rows that differ only in their figures.
      const last = new Map(held.map((row) => [`${row.job_id} ${row.variant.id}`, row.time]));
      const times = new Set(rows.map((row) => row.time));
      return rows.filter((row) => {
        const time = row.job_id && last.get(`${row.job_id} ${row.variant.id}`);
        return !time || times.has(time);
      });
    });
  }
  note(`Results that were waiting on the fleet: ${taskKeys.length}`);
}
