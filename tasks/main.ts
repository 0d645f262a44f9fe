import { Command, CommanderError } from "commander";
import { relative } from "node:path";
import { InputError, LimitError, messageOf } from "../lib/base/errors.ts";
import { shippedPath } from "../lib/base/paths.ts";
import { showProgress } from "../lib/base/progress.ts";
import { LIMIT_MISSED } from "./cli.ts";
import manifest from "../package.json" with { type: "json" };

/** Each is the default export of the file of its name. Only the one that is asked for loads. */
const COMMANDS = [
  "optimize",
  "serve",
  "profile",
  "compile",
  "evaluate",
  "measure",
  "load",
  "predict",
  "sweep",
  "train",
  "plan",
  "worker",
  "report",
  "bench",
  "models",
  "notebook",
];

async function run(args: string[]): Promise<void> {
  const program = new Command("lathe")
    .description("Turns a language model down until it fits a machine.")
    .version(manifest.version)
    .exitOverride();
  for (const name of COMMANDS.includes(args[0]) ? [args[0]] : COMMANDS) {
    const command: Command = (await import(import.meta.resolve(`./${name}.ts`))).default;
    for (const each of [command, ...command.commands]) each.exitOverride();
    program.addCommand(command);
  }
  await program.parseAsync(args, { from: "user" });
}

/** bin/lathe.mjs passes every signal on but SIGKILL, which it never sees. */
function endWithLauncher(): void {
  if (!Deno.env.has("LATHE_END_WITH_PARENT")) return;
  Deno.env.delete("LATHE_END_WITH_PARENT");
  const launcher = Deno.ppid;
  Deno.unrefTimer(setInterval(() => Deno.ppid === launcher || Deno.exit(1), 250));
}

endWithLauncher();
// `deno task` moves to the project's folder, but the user's paths start where they typed it.
const typedIn = Deno.env.get("INIT_CWD");
if (typedIn && !relative(Deno.cwd(), shippedPath())) Deno.chdir(typedIn);
showProgress(true);
try {
  await run(Deno.args);
} catch (error) {
  if (error instanceof CommanderError) Deno.exit(error.exitCode === 0 ? 0 : 2);
  console.error(Deno.env.get("LATHE_DEBUG") ? error : `error: ${messageOf(error)}`);
  Deno.exit(error instanceof InputError ? 2 : error instanceof LimitError ? LIMIT_MISSED : 1);
}
