import { homePath, shippedPath, userPath } from "../lib/base/paths.ts";
import { isInCheckout } from "../lib/site/checkout.ts";
import { command, print } from "./cli.ts";

export default command("report", "draw measurements as offline HTML pages", "report --local")
  .argument(
    "[measurements...]",
    "JSON Lines files or folders to draw, in place of the shipped data",
  )
  .option("--local", "draw your own measurements and choices, from LATHE_HOME")
  .option("--out <folder>", "where to write (default: reports/ in a checkout, else LATHE_HOME)")
  .action(async (given: string[], flags) => {
    const { ownEvidence, shippedEvidence } = await import("../lib/site/evidence.ts");
    const { writeSite } = await import("../lib/site/site.ts");
    const own = flags.local || given.length > 0;
    const evidence = own
      ? await ownEvidence(given.map(userPath), flags.local)
      : await shippedEvidence();
    const usual = !own && isInCheckout()
      ? shippedPath("reports")
      : homePath("reports", own ? "local" : "shipped");
    const site = await writeSite(userPath(flags.out ?? usual), evidence);
    print(flags, site, ({ index, files }) => `Wrote ${files.length} files. Open ${index}`);
  });
