import { type Command, Option } from "commander";
import { POSITIVE } from "../lib/base/options.ts";
import type { FleetAccess } from "../lib/fleet/address.ts";
import { flagParser } from "./flags.ts";

const GROUP = "Fleet:";

/** `--fleet` and the files that get a client in. The variables are those of the `nats` tool. */
export function addAccessFlags(command: Command, purpose: string): Command {
  return [
    new Option("--fleet <url>", `${purpose}, like nats://host:4222 or tls://host:4222`),
    new Option("--fleet-creds <file>", "a NATS .creds file or NKey seed").env("NATS_CREDS"),
    new Option("--fleet-ca <file>", "the authority of the server's certificate").env("NATS_CA"),
    new Option("--fleet-cert <file>", "a client certificate").env("NATS_CERT"),
    new Option("--fleet-key <file>", "the key of that certificate").env("NATS_KEY"),
  ].reduce((all, option) => all.addOption(option.helpGroup(GROUP)), command);
}

/** For a command that hands out jobs. */
export function addFleetFlags(command: Command): Command {
  const wait = "how long workers or the server may be away (default: 5 at the start, then 60)";
  return addAccessFlags(command, "run on each kind of host whose workers are at this NATS server")
    .addOption(
      new Option("--fleet-wait <s>", wait).argParser(flagParser(POSITIVE)).helpGroup(GROUP),
    )
    .addOption(
      new Option("--fleet-cancel", "take this command's jobs off the queue").helpGroup(GROUP),
    )
    .hook("preAction", (self) => {
      const { fleet, fleetWait, fleetCancel } = self.opts();
      if (fleet === undefined && (fleetWait || fleetCancel)) {
        self.error("error: --fleet-wait and --fleet-cancel need --fleet");
      }
    });
}

export function accessFrom(flags: Record<string, string | undefined>): FleetAccess {
  const { fleet, fleetCreds: creds, fleetCa: ca, fleetCert: cert, fleetKey: key } = flags;
  return { url: fleet ?? "", creds, ca, cert, key };
}
