import { Option } from "commander";
import { InputError } from "../lib/base/errors.ts";
import { homePath, userPath } from "../lib/base/paths.ts";
import { shellWords } from "../lib/base/shell.ts";
import { formatBytes, formatPercent } from "../lib/base/units.ts";
import type { LocalModel } from "../lib/store/local_models.ts";
import type { CachedVariant } from "../lib/variant/library.ts";
import { command, print, table } from "./cli.ts";

const library = () => import("../lib/variant/library.ts");
const store = () => import("../lib/store/local_models.ts");
const pulling = () => import("../lib/store/pull.ts");
const described = ({ target: _, decoder: __, ...model }: LocalModel) => model;
const total = (variants: CachedVariant[]) =>
  variants.reduce((sum, each) => sum + each.disk_bytes, 0);

/** Any other name is left to the library, to which a model means all of its variants. */
async function choiceAsPath(names: string[]): Promise<string[]> {
  const { CHOICE, targetName } = await import("../lib/optimize/target.ts");
  return await Promise.all(names.map((name) => name === CHOICE ? targetName(name) : name));
}

const list = command(
  "list",
  "list the local models by name, and the cached variants",
  "models list",
)
  .alias("ls")
  .action(async (_, self) => {
    const { calibrationBytes, listVariants } = await library();
    const variants = await listVariants();
    const models = (await (await store()).localModels()).map(described);
    const result = {
      models,
      variants,
      disk_bytes: total(variants),
      calibration_bytes: calibrationBytes(),
    };
    print(self.optsWithGlobals(), result, () => {
      const rows = variants.map((each) => [
        each.id,
        each.model ?? "(unreadable)",
        each.runtime ?? "",
        each.precision ?? "",
        each.method ?? "",
        each.prune ? formatPercent(each.prune, 0) : "",
        formatBytes(each.disk_bytes),
        each.built.slice(0, 10),
      ]);
      const head = ["id", "model", "runtime", "precision", "method", "pruned", "size", "built"];
      const named = models.map((
        { name, store, kind, precision, bytes },
      ) => [name, store, kind, precision, formatBytes(bytes)]);
      return [
        named.length
          ? `${table([["name", "store", "kind", "precision", "size"], ...named], 4)}\n`
          : "No models yet: `lathe models pull NAME` fetches one.",
        rows.length ? table([head, ...rows], 5) : "No variants yet: `lathe optimize` builds some.",
        ...variants.flatMap(({ fault }) => fault ?? []),
        `\n${formatBytes(result.disk_bytes)} of variants and ${
          formatBytes(result.calibration_bytes)
        } of calibration statistics in ${homePath()}`,
      ].join("\n");
    });
  });

const pull = command(
  "pull",
  "fetch a model from the Hugging Face Hub or Ollama's registry",
  "models pull HuggingFaceTB/SmolLM2-135M-Instruct",
)
  .argument("<name>", "owner/name, owner/name:Q4_K_M, or one of Ollama's like llama3.2:1b")
  .action(async (name: string, _, self) => {
    const model = described(await (await pulling()).pullModel(name));
    print(
      self.optsWithGlobals(),
      model,
      ({ name, bytes }) =>
        `Pulled ${name} (${
          formatBytes(bytes)
        }). \`lathe serve --on-demand\` serves it by that name`,
    );
  });

const remove = command("remove", "remove cached variants", "models remove 3f9a --calibration")
  .alias("rm")
  .argument("[variants...]", "ids or their starts, paths, or a model for all of its variants")
  .addOption(
    new Option("--pulled", "the names are of pulled models, as list gives them")
      .conflicts(["all", "calibration"]),
  )
  .option("--all", "remove every variant")
  .option("--calibration", "remove the calibration statistics")
  .action(async (names: string[], _, self) => {
    const flags = self.optsWithGlobals();
    if (flags.all ? names.length : !names.length && !flags.calibration) {
      throw new InputError("Say what to remove: either variants or --all, or --calibration");
    }
    if (flags.pulled) {
      const removed = (await (await pulling()).removePulled(names)).map(described);
      return print(
        flags,
        { removed },
        () => removed.map(({ name }) => `Removed ${name}`).join("\n"),
      );
    }
    const { clearCalibration, removeVariants } = await library();
    const removed = await removeVariants(flags.all ? "all" : names);
    const freed_bytes = total(removed) + (flags.calibration ? await clearCalibration() : 0);
    print(
      flags,
      { removed, freed_bytes },
      () =>
        [...removed.map(({ id }) => `Removed ${id}`), `Freed ${formatBytes(freed_bytes)}`].join(
          "\n",
        ),
    );
  });

const verify = command("verify", "check variants against their checksums", "models verify 3f9a")
  .argument("[variants...]", "as for remove, or exported folders (default: every cached variant)")
  .action(async (names: string[], _, self) => {
    const variants = await (await library()).verifyVariants(await choiceAsPath(names));
    const damaged = variants.filter(({ fault }) => fault).length;
    const found = { checksum: "is sound", size: "has its full size, and no checksum to check" };
    print(self.optsWithGlobals(), { variants, damaged }, () =>
      [
        ...variants.map(({ folder, checked, fault }) => fault ?? `${folder} ${found[checked!]}`),
        `${variants.length} checked, ${damaged} damaged`,
      ].join("\n"));
    if (damaged) Deno.exitCode = 1;
  });

const exporter = command(
  "export",
  "copy a variant to a folder that can be served on any machine",
  "models export 3f9a ./gpt2-small",
)
  .argument(
    "<variant>",
    "an id or its start, a path, or choice for the last choice with its settings",
  )
  .argument("<folder>", "a new or empty folder")
  .addOption(
    new Option(
      "--for <tool>",
      "add a Modelfile, a Dockerfile or a unit; or write a usual ONNX folder",
    ).choices([
      "ollama",
      "docker",
      "systemd",
      "onnx",
    ]),
  )
  .action(async (name: string, folder: string, _, self) => {
    const flags = self.optsWithGlobals();
    const { exportFor } = await import("../lib/export/export.ts");
    const { layout: _layout, ...variant } = await exportFor(name, folder, flags.for);
    const path = userPath(folder);
    const next = {
      lathe: shellWords("lathe", "serve", path),
      ollama: shellWords("ollama", "create", "NAME", "-f", `${path}/Modelfile`),
      docker: shellWords("docker", "build", "-t", "NAME", path),
      systemd: shellWords("sudo", "systemctl", "enable", "--now", `${path}/lathe.service`),
      onnx: variant.task?.kind === "encoder"
        ? "open its onnx/model.onnx with ONNX Runtime"
        : "open it with onnxruntime-genai or Transformers.js",
    }[flags.for as string ?? "lathe"];
    print(flags, variant, () => `Exported ${formatBytes(variant.bytes)}. Next: ${next}`);
  });

const models = command(
  "models",
  "pull, list, verify, remove and export models",
  "models export 3f9a ./out",
)
  .addCommand(list, { isDefault: true })
  .addCommand(pull)
  .addCommand(verify)
  .addCommand(remove)
  .addCommand(exporter);

// As the default, `list` gets any mistyped subcommand. The parent can suggest the right one.
list.allowExcessArguments().hook("preAction", () => {
  if (list.args.length) (models as unknown as { unknownCommand(): never }).unknownCommand();
});

export default models;
