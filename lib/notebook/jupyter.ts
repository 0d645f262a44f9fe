import { existsSync, readdirSync } from "node:fs";
import { copyFile, mkdir } from "node:fs/promises";
import { basename, isAbsolute, join } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import { writeAtomically, writeTextAtomically } from "../base/atomic.ts";
import { InputError } from "../base/errors.ts";
import { readJson } from "../base/files.ts";
import { shippedPath } from "../base/paths.ts";
import { NO_RESULTS } from "./run.ts";

const GET_JUPYTER = "install it with `pip install jupyterlab` (or `pipx install jupyterlab " +
  "--include-deps`), or open the notebooks in VS Code and pick the Deno kernel";

export function shippedNotebooks(): string[] {
  return readdirSync(shippedPath("notebooks")).filter((name) => name.endsWith(".ipynb")).sort()
    .map((name) => shippedPath("notebooks", name));
}

/** Makes `folder` a Deno project with copies of the notebooks. What is there already is kept. */
export async function copyNotebooks(folder: string): Promise<void> {
  const write = (name: string, text: string) =>
    existsSync(join(folder, name)) || writeTextAtomically(join(folder, name), text);
  const library = pathToFileURL(shippedPath("lib", "notebook", "mod.ts")).href;
  const imports = { "lathe/notebook": library };
  await write("deno.json", JSON.stringify({ imports, lock: false }, null, 2) + "\n");
  for (const path of shippedNotebooks()) {
    const text = await Deno.readTextFile(path);
    await write(basename(path), text.replaceAll("../lib/notebook/mod.ts", "lathe/notebook"));
  }
}

/** Registers this Deno with Jupyter. A kernel whose program is still there stays, unless `force`. */
export async function installKernel(force = false): Promise<string> {
  const args = ["jupyter", "--install", ...force ? ["--force"] : []];
  const { success, lines } = await run(Deno.execPath(), args);
  if (success) return lines.at(-1)!;
  const folder = /already exists at (.*), run again/.exec(lines.join("\n"))?.[1];
  if (!folder) {
    throw new Error(
      `Cannot install the Deno kernel: ${lines.find((line) => line.startsWith("error"))}`,
    );
  }
  const spec = await readJson(join(folder, "kernel.json")).catch(() => null) as
    | { argv?: string[] }
    | null;
  const program = spec?.argv?.[0];
  if (!program || (isAbsolute(program) && !existsSync(program))) return await installKernel(true);
  return `Using the Deno kernel in ${folder}; --replace-kernel replaces it`;
}

/** Runs Jupyter until the user ends it, and gives its exit code. */
export async function openJupyter(folder: string, args: readonly string[]): Promise<number> {
  for (const program of ["jupyter-lab", "jupyter-notebook"]) {
    try {
      return (await new Deno.Command(program, { args: [...args], cwd: folder }).spawn().status)
        .code;
    } catch (error) {
      if (!(error instanceof Deno.errors.NotFound)) throw error;
    }
  }
  throw new Error(`The notebooks are ready in ${folder}, but Jupyter is missing: ${GET_JUPYTER}`);
}

interface CellRun {
  notebook: string;
  seconds: number;
  /** An error, a run that was refused, or a cell that gave no output. */
  fault: string | null;
  /** Each cell's value, as plain text. */
  texts: string[];
}

/**
 * Runs a notebook on the real kernel, with an empty `LATHE_HOME`, as a new reader would.
 *
 * @param python Has nbclient.
 * @param save Writes the outputs into the notebook, unless it fails.
 */
export async function executeNotebook(
  path: string,
  { python, save = false }: { python: string; save?: boolean },
): Promise<CellRun> {
  if (!existsSync(path)) throw new InputError(`Cannot read ${path}: no such file`);
  const found = await run(python, ["-c", "import nbclient"]).catch(() => undefined);
  if (!found?.success) {
    throw new InputError(
      `${python} has no nbclient: run \`pip install nbclient\`, or give --python`,
    );
  }
  const scratch = await Deno.makeTempDir({ prefix: "lathe-notebook-" });
  try {
    const env = {
      JUPYTER_DATA_DIR: scratch,
      JUPYTER_PATH: scratch,
      LATHE_HOME: join(scratch, "home"),
    };
    const argv = [Deno.execPath(), "jupyter", "--kernel", "--conn", "{connection_file}"];
    await mkdir(join(scratch, "kernels", "deno"), { recursive: true });
    await Deno.writeTextFile(
      join(scratch, "kernels", "deno", "kernel.json"),
      JSON.stringify({ argv, display_name: "Deno", language: "typescript" }),
    );
    const output = join(scratch, "executed.ipynb");
    const script = fileURLToPath(import.meta.resolve("./execute.py"));
    const startMs = performance.now();
    const { success, lines } = await run(python, [script, path, output], env);
    const texts = success ? await textsOf(output) : [];
    const refusal = texts.find((text) => text.startsWith(NO_RESULTS));
    const fault = success ? refusal ?? null : lines.at(-1) || "It was killed";
    if (!fault && save) await writeAtomically(path, (to) => copyFile(output, to));
    const seconds = Math.round((performance.now() - startMs) / 100) / 10;
    return { notebook: basename(path), seconds, fault, texts };
  } finally {
    await Deno.remove(scratch, { recursive: true });
  }
}

async function textsOf(path: string): Promise<string[]> {
  type Cell = { outputs?: { data?: Record<string, string | string[]> }[] };
  const { cells } = await readJson(path) as { cells: Cell[] };
  return cells.flatMap(({ outputs = [] }) => outputs)
    .flatMap(({ data }) => data ? [data["text/plain"]].flat().join("") : []);
}

/** `lines` are its messages. */
async function run(program: string, args: string[], env: Record<string, string> = {}) {
  const { success, stderr } = await new Deno.Command(program, {
    args,
    env: { ...env, NO_COLOR: "1" },
  }).output();
  return { success, lines: new TextDecoder().decode(stderr).trim().split("\n") };
}
