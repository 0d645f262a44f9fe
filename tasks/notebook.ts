import { Option } from "commander";
import { InputError } from "../lib/base/errors.ts";
import { homePath, shippedPath, userPath } from "../lib/base/paths.ts";
import { note } from "../lib/base/progress.ts";
import * as jupyter from "../lib/notebook/jupyter.ts";
import { isInCheckout } from "../lib/site/checkout.ts";
import { command, print } from "./cli.ts";

export default command(
  "notebook",
  "set up the Deno kernel and open the notebooks in Jupyter",
  "notebook --folder ./notebooks -- --port 8890",
)
  .argument("[rest...]", "after --, flags for Jupyter; with --check or --save, notebooks to run")
  .option("--folder <folder>", "work on copies of the notebooks in this folder")
  .option("--no-open", "set everything up, but do not start Jupyter")
  .option("--replace-kernel", "replace a Deno kernel that Jupyter has already")
  .option("--check", "execute the notebooks, and fail on an error or a lost output")
  .option("--save", "as --check, and write the outputs into the notebooks")
  .addOption(
    new Option("--python <program>", "a Python that has nbclient, for --check and --save").env(
      "LATHE_PYTHON",
    ).default("python3"),
  )
  .action(async (rest: string[], flags) => {
    if (flags.check || flags.save) return await execute(rest.map(userPath), flags);
    const inPlace = !flags.folder && isInCheckout();
    const folder = inPlace
      ? shippedPath("notebooks")
      : userPath(flags.folder ?? homePath("notebooks"));
    if (!inPlace) await jupyter.copyNotebooks(folder);
    note(await jupyter.installKernel(flags.replaceKernel));
    print(flags, { folder }, () => `The notebooks are in ${folder}`);
    if (flags.open) Deno.exitCode = await jupyter.openJupyter(folder, rest);
  });

async function execute(paths: string[], flags: { python: string; save?: boolean; json?: boolean }) {
  if (flags.save && !paths.length && !isInCheckout()) {
    throw new InputError("Name the notebooks to save: those of the install are not written to");
  }
  const notebooks = [];
  for (const path of paths.length ? paths : jupyter.shippedNotebooks()) {
    const { texts: _, ...execution } = await jupyter.executeNotebook(path, flags);
    note(`${execution.notebook} (${execution.seconds} s): ${execution.fault ?? "ok"}`);
    notebooks.push(execution);
  }
  const failed = notebooks.filter(({ fault }) => fault).length;
  print(flags, { notebooks }, () => `${notebooks.length - failed} passed, ${failed} failed`);
  if (failed) Deno.exitCode = 1;
}
