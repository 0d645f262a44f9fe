import { type ObjectStore, Objm } from "@nats-io/obj";
import { deadline, nanos } from "@nats-io/transport-node";
import { createHash } from "node:crypto";
import { createReadStream, existsSync, readdirSync, statSync } from "node:fs";
import { mkdir, realpath } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { z } from "zod";
import { discard, requireDiskSpace, writeAtomically } from "../base/atomic.ts";
import { InputError } from "../base/errors.ts";
import { writeAll } from "../base/files.ts";
import { homePath, userPath } from "../base/paths.ts";
import { note, progress } from "../base/progress.ts";
import { isVariantPath, variantFolder } from "../variant/variant.ts";
import { openGguf } from "../runtimes/gguf/file.ts";
import { modelfilesOf } from "../runtimes/gguf/modelfile.ts";
import { isGgufTarget, localGguf } from "../runtimes/gguf/source.ts";
import { modelName, openCheckpoint } from "../model/checkpoint.ts";
import type { Connection } from "./connection.ts";
import { isModelFile } from "../model/model_folder.ts";
import { FLEET_FORMAT, isOnHub, parse } from "./messages.ts";
import { KEEP_MS, replicated } from "./queue.ts";

const BUCKET = "lathe";
/** The client holds a whole object in memory and cannot resume one, so a file goes in pieces. */
const PIECE_BYTES = 8 * 2 ** 20;
const PIECE_TIMEOUT_MS = 60_000;

const name = z.string().regex(/^(?!\.\.?$)[^/\\\0]{1,255}$/, "it is not a plain file name");
const MANIFEST = z.strictObject({
  format: z.literal(FLEET_FORMAT),
  /** Of the folder that holds the files, or else of the one among them that stands for all. */
  name,
  folder: z.boolean(),
  files: z.array(
    z.strictObject({ name, bytes: z.int().min(0), pieces: z.array(z.hash("sha256")) }),
  ),
});

/** Files and folders in the object store, each named by its contents. */
export class FileStore {
  #store?: ObjectStore;

  constructor(private connection: Connection) {}

  /** The name under which a worker finds a `TARGET`. Sends only the files that make the model. */
  async sendModel(target: string): Promise<string> {
    const given = await localGguf(target) ?? userPath(target);
    if (!existsSync(given)) {
      if (!isGgufTarget(target)) return modelName(target);
      const id = target.replace(/^(https?:\/\/)?(www\.)?(huggingface\.co|hf\.co)\//i, "");
      if (isOnHub(id) && id.includes(":")) return id;
      throw new InputError(`Cannot read ${given}: no such file`);
    }
    const path = variantFolder(given) ?? given;
    if (isGgufTarget(path)) {
      const { paths } = openGguf(path);
      return await this.#send(paths[0], [...paths, ...modelfilesOf(paths[0])]);
    }
    const compiled = isVariantPath(path);
    if (!compiled) await openCheckpoint(path);
    const files = readdirSync(path).sort()
      .filter((file) => compiled || isModelFile(file))
      .map((file) => join(path, file)).filter((file) => statSync(file).isFile());
    return await this.#send(await realpath(path), files);
  }

  sendFile(path: string): Promise<string> {
    return this.#send(userPath(path), [userPath(path)]);
  }

  /** The local path of something that was sent. It is downloaded once, and checked. */
  async receive(stored: string): Promise<string> {
    const hash = stored.slice("sha256:".length);
    const text = new TextDecoder().decode(await this.#get(hash));
    const manifest = parse(MANIFEST, "list of files", text);
    const root = homePath("fleet", "files", hash);
    const folderIn = (parent: string) => manifest.folder ? join(parent, manifest.name) : parent;
    const isWhole = manifest.files.every(({ name, bytes }) =>
      statSync(join(folderIn(root), name), { throwIfNoEntry: false })?.size === bytes
    );
    if (!isWhole) {
      if (existsSync(root)) {
        note(`${root} is damaged. Downloading it again`);
        await discard(root);
      }
      const bytes = manifest.files.reduce((sum, file) => sum + file.bytes, 0);
      await requireDiskSpace(dirname(root), bytes, manifest.name);
      await writeAtomically(root, async (scratch) => {
        const folder = folderIn(scratch);
        await mkdir(folder, { recursive: true });
        for (const { name, pieces } of manifest.files) {
          using file = await Deno.create(join(folder, name));
          for (const piece of pieces) writeAll(file, await this.#get(piece));
        }
      });
    }
    return await realpath(join(root, manifest.name));
  }

  async #send(entry: string, paths: string[]): Promise<string> {
    const total = paths.reduce((sum, path) => sum + statSync(path).size, 0);
    using bar = progress(`Sending ${basename(entry)}`, total);
    const files = [];
    for (const path of paths) {
      const file = { name: basename(path), bytes: 0, pieces: [] as string[] };
      for await (const piece of createReadStream(path, { highWaterMark: PIECE_BYTES })) {
        file.pieces.push(await this.#put(piece));
        file.bytes += piece.length;
        bar.advance(piece.length);
      }
      files.push(file);
    }
    const folder = !paths.includes(entry);
    const manifest = { format: FLEET_FORMAT, name: basename(entry), folder, files };
    return `sha256:${await this.#put(new TextEncoder().encode(JSON.stringify(manifest)))}`;
  }

  async #put(bytes: Uint8Array): Promise<string> {
    const name = sha256(bytes);
    await this.connection.persist(async () => {
      const store = await this.#open();
      const held = await store.info(name);
      // An old piece is sent again, or it might expire while its jobs wait.
      if (held && !held.deleted && Date.now() - Date.parse(held.mtime) < KEEP_MS / 7) return;
      await store.putBlob({ name }, bytes);
    });
    return name;
  }

  async #get(name: string): Promise<Uint8Array> {
    const bytes = await this.connection.persist(async () =>
      await deadline((await this.#open()).getBlob(name), PIECE_TIMEOUT_MS).catch((error) => {
        // The client's own check of the digest, which would fail for ever.
        if (!/corrupt/.test(error.message)) throw error;
      })
    );
    if (bytes && sha256(bytes) === name) return bytes;
    throw new Error(
      `The object ${name} is ${bytes === null ? "missing" : "damaged"} on the server`,
    );
  }

  async #open(): Promise<ObjectStore> {
    return this.#store ??= await replicated(
      this.connection,
      (replicas) => new Objm(this.connection.js).create(BUCKET, { ttl: nanos(KEEP_MS), replicas }),
    );
  }
}

function sha256(bytes: Uint8Array): string {
  return createHash("sha256").update(bytes).digest("hex");
}
