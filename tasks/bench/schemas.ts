import { userPath } from "../../lib/base/paths.ts";
import { benchCommand, publish, wholeNumber } from "../cli.ts";

export default benchCommand(
  "schemas",
  "Run the JSON Schema Test Suite through the server's constraints",
  "bench schemas JSON-Schema-Test-Suite/tests/draft2020-12",
)
  .argument("<folder>", "the suite's files for one draft")
  .option("--samples <n>", "random outputs to validate for each schema", wholeNumber(), 50)
  .action(async (folder: string, flags) => {
    const { benchSchemas } = await import("../../lib/bench/schemas.ts");
    const result = await benchSchemas(userPath(folder), flags.samples);
    await publish(
      flags,
      result,
      ({ schemas, enforced, refused, wrong, faults }) =>
        [`${schemas} schemas: ${enforced} enforced, ${refused} refused, ${wrong} wrong`, ...faults]
          .join("\n"),
    );
    if (result.wrong) Deno.exitCode = 1;
  });
