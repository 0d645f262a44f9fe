// Writes adapters with PEFT's own configs and tensor names, and seeded values.
import { mkdir } from "node:fs/promises";
import { join } from "node:path";
import { seededRandom } from "../base/random.ts";
import { transpose } from "../math/matrix.ts";
import { writeSafetensors } from "./safetensors.ts";
import { tinyCheckpoint, type TinyName } from "./testing.ts";
import { elementCount } from "./transformer.ts";

/** As testdata/record_adapters.py records it. */
export interface RecordedAdapter {
  base: TinyName;
  config: Record<string, unknown>;
  /** Tensors that PEFT saved with equal values, or as each other's transposes, have one seed. */
  tensors: [name: string, dims: number[], seed: number, transposed?: boolean][];
}

/** Writes the adapter and its base under `parent`. */
export async function tinyAdapter(
  parent: string,
  { base: baseName, config, tensors }: RecordedAdapter,
): Promise<{ adapter: string; base: string }> {
  const base = await tinyCheckpoint(parent, baseName);
  const adapter = join(parent, "adapter");
  await mkdir(adapter, { recursive: true });
  await Deno.writeTextFile(
    join(adapter, "adapter_config.json"),
    JSON.stringify({ base_model_name_or_path: base, ...config }),
  );
  writeSafetensors(
    join(adapter, "adapter_model.safetensors"),
    tensors.map(([name, dims, seed, transposed]) => {
      const random = seededRandom(seed);
      const centre = dims.length === 1 && !name.endsWith("bias") ? 1 : 0;
      const length = elementCount({ dims });
      const drawn = Float32Array.from({ length }, () => centre + 0.4 * (random() - 0.5));
      return { name, dims, values: () => transposed ? transpose(drawn, dims[1], dims[0]) : drawn };
    }),
  );
  return { adapter, base };
}
