import { existsSync } from "node:fs";
import { mkdir, readdir } from "node:fs/promises";
import { dirname, join } from "node:path";
import { InputError, refuseNewer, withPath } from "../base/errors.ts";
import { digest, MAX_TEXT_BYTES, readExactly, writeAll } from "../base/files.ts";
import { homePath, shippedPath } from "../base/paths.ts";
import { warn } from "../base/progress.ts";
import { formatBytes } from "../base/units.ts";
import { engineOf } from "../runtimes/registry.ts";
import type { Variant } from "../variant/variant.ts";
import type { EngineSettings, FullSettings } from "../runtimes/engine.ts";
import { thisHost } from "../host/identity.ts";
import { isDisturbed, MEASUREMENT_FORMAT, ROW, type Row, type TimingRow } from "./rows.ts";
import { settingsFor, WORKLOAD, type Workload } from "./workload.ts";

const MAX_WARNINGS = 10;
const NEWLINE = 10;

/** What has been read, so that a file is parsed again only when it changes, and warned of once. */
const parsed = new Map<string, { stamp: string; rows: Row[] }>();
const warned = new Set<string>();

/** Each host has its own file, so a result is never found from another. */
export function storePath(hostKey = thisHost().key): string {
  return homePath("measurements", `${hostKey}.jsonl`);
}

/** The good rows of a JSON Lines file. A bad one costs a warning, and the file is left as it is. */
export async function readRows(path: string): Promise<readonly Row[]> {
  const info = await Deno.stat(path).catch(() => undefined);
  if (!info?.isFile) throw new InputError(`Cannot read ${path}: no such file`);
  if (info.size > MAX_TEXT_BYTES) {
    throw new InputError(`Cannot read ${path}: it is larger than ${formatBytes(MAX_TEXT_BYTES)}`);
  }
  const stamp = `${info.size} ${info.mtime?.getTime()}`;
  if (parsed.get(path)?.stamp === stamp) return parsed.get(path)!.rows;
  const rows: Row[] = [];
  const faults: string[] = [];
  // Not `readText`: a line that is torn inside a character must not cost the whole file.
  const lines = new TextDecoder().decode(await Deno.readFile(path)).split(/\r\n?|\n/);
  for (const [index, line] of lines.entries()) {
    if (!line.trim()) continue;
    const result = parseRow(line, path);
    if (typeof result === "string") faults.push(`${path} line ${index + 1} is skipped: ${result}`);
    else rows.push(result);
  }
  const rest = faults.splice(MAX_WARNINGS).length;
  if (rest) faults.push(`${path} has ${rest} more bad lines, which are skipped too`);
  for (const fault of faults.filter((each) => !warned.has(each))) {
    warned.add(fault);
    warn(fault);
  }
  parsed.set(path, { stamp, rows });
  return rows;
}

/** Gives the row, or what is wrong with it. */
function parseRow(line: string, path: string): Row | string {
  let value;
  try {
    value = JSON.parse(line);
  } catch {
    return "it is cut off, or is not JSON";
  }
  refuseNewer(`${path} has measurement format`, value, MEASUREMENT_FORMAT);
  const { data, error } = ROW.safeParse(value);
  return error ? `${error.issues[0].path.join(".") || "row"}: ${error.issues[0].message}` : data;
}

/** Adds rows to `path`, or by default each to the file of its host. Never changes what is there. */
export async function appendRows(rows: readonly Row[], path?: string): Promise<void> {
  for (const [target, part] of Map.groupBy(rows, (row) => path ?? storePath(row.host.key))) {
    // Refuses a file of a newer format.
    if (existsSync(target)) await readRows(target);
    await mkdir(dirname(target), { recursive: true });
    using file = await Deno.open(target, { read: true, append: true, create: true });
    await file.lock(true);
    const { size } = await file.stat();
    const last = Uint8Array.of(NEWLINE);
    if (size) readExactly(file, size - 1, last);
    const lines = part.map((row) => JSON.stringify(row) + "\n").join("");
    // A torn last line is ended first, or it would take the next row with it.
    try {
      writeAll(file, new TextEncoder().encode(last[0] === NEWLINE ? lines : "\n" + lines));
    } catch (error) {
      throw withPath(error, target);
    }
  }
}

/** Adds to a file those of the rows that it does not hold yet. */
export async function exportRows(rows: readonly Row[], path: string): Promise<void> {
  const keyOf = (row: Row) => digest(ROW.parse(row));
  const held = new Set((existsSync(path) ? await readRows(path) : []).map(keyOf));
  await appendRows(rows.filter((row) => !held.has(keyOf(row))), path);
}

/** All that was measured on this host, with its present limits and runtime versions. */
export async function hostRows(): Promise<readonly Row[]> {
  const { key } = thisHost();
  const path = storePath(key);
  return existsSync(path) ? (await readRows(path)).filter(({ host }) => host.key === key) : [];
}

/** The rows of these files, and of the `.jsonl` files in these folders. */
export async function rowsIn(paths: readonly string[]): Promise<Row[]> {
  const rows: (readonly Row[])[] = [];
  for (const path of paths) {
    const names = await readdir(path).catch(() => undefined);
    const files = names?.filter((name) => name.endsWith(".jsonl")).sort()
      .map((name) => join(path, name));
    for (const file of files ?? [path]) rows.push(await readRows(file));
  }
  return rows.flat();
}

/** The measurements that come with Lathe. They are of other hosts: never report them as local. */
export function shippedRows(): Promise<Row[]> {
  return rowsIn([shippedPath("data", "measurements")]);
}

/** The latest timing of exactly this on this host, from a quiet moment if there is one. */
export async function findTiming(
  variant: Pick<Variant, "id" | "runtime">,
  settings: EngineSettings,
  workload: Workload,
): Promise<TimingRow | undefined> {
  const keyOf = (own: FullSettings, work: Workload) =>
    digest({ ...own, engine: engineOf(variant.runtime, own) }, work);
  const wanted = keyOf(settingsFor(settings, workload), WORKLOAD.parse(workload));
  const rows = (await hostRows()).filter((row) => row.kind === "timing")
    .filter((row) => row.variant.id === variant.id && keyOf(row.settings, row.workload) === wanted);
  return rows.findLast((row) => !isDisturbed(row.measured)) ?? rows.at(-1);
}

/** The latest quality figures of a variant on this host, under one name for the evaluation. */
export async function findQuality(variant: Pick<Variant, "id">, evaluation: string) {
  return (await hostRows()).filter((row) => row.kind === "quality")
    .findLast((row) => row.variant.id === variant.id && row.evaluation === evaluation)?.quality;
}
