import { statSync } from "node:fs";
import { join } from "node:path";
import { InputError } from "../../base/errors.ts";
import { noteOnce } from "../../base/progress.ts";
import { llamaCppExecution, llamaCppTunings } from "../llama_cpp/execution.ts";
import { nativeExecution, nativeTunings } from "../native/execution.ts";
import type { Runtime } from "../runtime.ts";
import { GGUF_FORMAT } from "./format.ts";

export const GGUF: Runtime = {
  format: GGUF_FORMAT,
  mixedWith: "q4",
  rescalesTiedTable: false,
  selfDescribing: true,

  pathIn: (folder) => join(folder, "model.gguf"),
  async write(folder, weights, about) {
    await (await import("./write.ts")).writeGguf(this.pathIn(folder), weights, about);
    return statSync(this.pathIn(folder)).size;
  },
  checkSettings({ int8_batches, cache_type, flash_attention }) {
    if (int8_batches) throw new InputError("--int8-batches is for ONNX variants only");
    if (cache_type === "q8_0" && flash_attention === false) {
      throw new InputError("A q8_0 cache needs flash attention: switch it on, or use an f16 cache");
    }
  },
  // GGUF is a file format, so this is where an engine is picked for it.
  async withEngine({ path, layout }, settings) {
    if (settings.engine === "llama.cpp") return settings;
    const { whyNotNative, whyNotNativeLayout } = await import("../native/load.ts");
    const reason = settings.flash_attention === false
      ? "only llama.cpp can switch flash attention off"
      : path
      ? await whyNotNative((await import("./file.ts")).openGguf(path), settings)
      : await whyNotNativeLayout(layout!, settings);
    if (!reason) return { ...settings, engine: "lathe" };
    const refusal = `Lathe's engine cannot run ${path ?? "this model"}: ${reason}`;
    if (settings.engine) throw new InputError(refusal);
    noteOnce(`Using llama.cpp, and not Lathe's engine: ${reason}`);
    return { ...settings, engine: "llama.cpp" };
  },
  firstEngine: "llama.cpp",
  async load({ path }, settings) {
    return settings.engine === "lathe"
      ? await (await import("../native/load.ts")).loadNative(path, settings)
      : await (await import("../llama_cpp/engine.ts")).loadGguf(path, settings);
  },
  loadTokenizer: async (path) =>
    (await import("../llama_cpp/tokenizer.ts")).loadGgufTokenizer(path),

  searchedPrecisions: ["f16", "q8", "q6", "q5", "q4_k_m", "q4", "q3_k_m", "q2_k"],
  tunings: (totalTokens, engine) =>
    (engine === "lathe" ? nativeTunings : llamaCppTunings)(totalTokens)
      .map((tuning) => ({ ...tuning, engine })),
  execution: (settings, exact) =>
    (settings.engine === "lathe" ? nativeExecution : llamaCppExecution)(settings, exact),
};
