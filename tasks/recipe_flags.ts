import { type Command, Option } from "commander";
import { DEFAULT_CALIBRATION_TOKENS, METHODS } from "../lib/compress/method.ts";
import { share, wholeNumber } from "./cli.ts";

export function addRecipeFlags(command: Command): Command {
  return command
    .option("--runtime <name>", "onnx (the default) or gguf", (text) => text.toLowerCase())
    .option(
      "--precision <name>",
      "f32 (the default), q8, q4, mix25, or for gguf also f16, q6, q5, q4_k_m, …; or bpw4.5",
    )
    .option("--prune <share>", "attention and MLP weights to remove, like 0.2 or 20%", share);
}

export function addMethodFlags(command: Command): Command {
  return command
    .option(
      "--calibration <file>",
      "text or chats like what the model will see (default: built-in text)",
    )
    .option(
      "--calibration-tokens <n>",
      `how much of it to use (default: ${DEFAULT_CALIBRATION_TOKENS})`,
      wholeNumber(256, 2 ** 20),
    )
    .addOption(
      new Option("--method <name>", "default: calibrated").choices(
        METHODS,
      ),
    );
}
