// Tries a file in a child process, where llama.cpp may abort on it.
import { InputError } from "../../base/errors.ts";
import { denoArguments } from "../../base/subprocess.ts";
import { checkOnce } from "../../model/file_hash.ts";
import { mainBuildFolder } from "./binaries.ts";
import { type GgufFile, openWholeGguf } from "../gguf/file.ts";

const TIMEOUT_MS = 120_000;

/**
 * Opens a model that llama.cpp is known to accept. llama.cpp aborts on many faults that a sound
 * header can hold, such as zero layers or a token listed twice, so it meets each new file in a
 * process of its own first.
 */
export async function openTriedGguf(path: string): Promise<GgufFile> {
  const file = await openWholeGguf(path);
  await checkOnce(mainBuildFolder(), file.paths, () => tryInChild(file, "shapes"));
  return file;
}

/** Throws llama.cpp's reason for refusing a model, which only a child's log can tell. */
export async function tryInChild(file: GgufFile, depth: "shapes" | "weights"): Promise<void> {
  const { success, signal, stderr } = await new Deno.Command(Deno.execPath(), {
    args: denoArguments("lib/runtimes/llama_cpp/trial_main.ts", depth, ...file.paths),
    // Or an abort would try to attach a debugger.
    env: { GGML_NO_BACKTRACE: "1", NO_COLOR: "1" },
    signal: AbortSignal.timeout(TIMEOUT_MS),
  }).output();
  if (!success) {
    const fault = faultIn(new TextDecoder().decode(stderr)) ?? `it crashes on it (${signal})`;
    throw new InputError(`llama.cpp cannot run ${file.paths[0]}: ${fault}`);
  }
}

/** Most telling first. */
const FAULTS: [RegExp, string][] = [
  [/GGML_ASSERT\((id_to_token\.size\(\) ==).*\) failed/, "its vocabulary lists a token twice"],
  [/tensor '(.+)' has invalid data/, "it is damaged, with NaN or infinity in $1"],
  [/GGML_ASSERT\((.*)\) failed/, "it fails the check $1"],
  [/gguf_init_from\w*: (.+)/, "$1"],
  [/error loading model(?: \w+)?: (?:error loading model \w+: |\w+_\w+: )?(.+)/, "$1"],
  [/failed to initialize the context: (.+)/, "$1"],
  [/what\(\): +(unordered_map::at|_Map_base::at)/, "its vocabulary cannot spell every byte"],
  [/^(?:error:|.*\.(?:c|cpp):\d+:| *what\(\):) +(.+)/m, "$1"],
];

function faultIn(log: string): string | undefined {
  for (const [pattern, message] of FAULTS) {
    const detail = pattern.exec(log)?.[1].replace(/[\p{Cc} ]+/gu, " ").slice(0, 300);
    if (detail) return message.replace("$1", () => detail);
  }
}
