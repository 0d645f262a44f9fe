// Builds Lathe's C kernels with the host's own compiler, once, for `Deno.dlopen`.
import { existsSync, readdirSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { writeAtomically } from "../base/atomic.ts";
import { digest } from "../base/files.ts";
import { cachePath } from "../base/paths.ts";
import { thisHost } from "./identity.ts";

/** The kernels cannot be built here. Its message is a clause that names the remedy. */
export class CompilerError extends Error {}

export interface CLibrary {
  /** The one file that is compiled. */
  source: string;
  /** The folders of all that it includes. Default: its own. */
  folders?: string[];
  /** Default: all that this CPU offers. */
  flags?: string[];
}

/** Contraction stays off, so that a sum rounds alike in every copy that the compiler makes of it. */
export const C_FLAGS = ["-std=gnu11", "-O2", "-ffp-contract=off", "-fno-math-errno", "-shared"];
const POSIX_FLAGS = ["-fPIC", "-pthread", "-lm"];
const HOST_FLAGS = [Deno.build.arch === "aarch64" ? "-mcpu=native" : "-march=native"];
/** On Windows, GCC does not align the stack for wide vectors (its bug 54412). */
const USUAL_COMPILERS = Deno.build.os === "windows" ? ["clang"] : ["cc", "gcc", "clang"];

const REMEDIES: Record<string, string> = {
  darwin: "run xcode-select --install",
  windows: "install LLVM-MinGW",
};

/** The path of the library. A build is kept for as long as its sources and the CPU stay the same. */
export async function compileLibrary(
  { source, folders = [dirname(source)], flags = HOST_FLAGS }: CLibrary,
): Promise<string> {
  const texts = folders.flatMap((folder) =>
    readdirSync(folder).filter((name) => /\.[ch]$/.test(name)).sort()
      .map((name) => Deno.readTextFileSync(join(folder, name)))
  );
  const { cpu, features, os, arch } = thisHost();
  const given = Deno.env.get("CC")?.trim();
  const args = [source, ...C_FLAGS, ...flags, ...os === "windows" ? [] : POSIX_FLAGS];
  const key = digest(texts, args.slice(1), given ?? "", cpu, features, os, arch);
  const extension = os === "windows" ? "dll" : os === "darwin" ? "dylib" : "so";
  const path = cachePath("kernels", `${basename(source, ".c")}-${key}.${extension}`);
  if (!existsSync(path)) {
    await writeAtomically(path, (scratch) => compile(given, [...args, "-o", scratch]));
  }
  return path;
}

async function compile(given: string | undefined, args: string[]): Promise<void> {
  // As in make, CC may hold arguments: "zig cc", "ccache gcc".
  for (const compiler of given ? [given] : USUAL_COMPILERS) {
    const [program, ...leading] = compiler.split(/\s+/);
    let output: Deno.CommandOutput;
    try {
      output = await new Deno.Command(program, { args: [...leading, ...args] }).output();
    } catch (error) {
      if (error instanceof Deno.errors.NotFound) continue;
      throw error;
    }
    if (output.success) return;
    const lines = new TextDecoder().decode(output.stderr).trim().split("\n");
    const cause = lines.find((line) => /error/i.test(line)) ?? lines[0];
    throw new CompilerError(`${compiler} failed: ${cause || `exit code ${output.code}`}`);
  }
  const remedy = REMEDIES[Deno.build.os] ?? "install gcc or clang (apt install gcc)";
  throw new CompilerError(
    given ? `CC names ${given}, which is not installed` : `no C compiler was found: ${remedy}`,
  );
}
