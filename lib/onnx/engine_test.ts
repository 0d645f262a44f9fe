import { engineSuite } from "../engine/suite.ts";
import { loadOnnx } from "./engine.ts";
import { ONNX_FORMAT } from "./format.ts";
import { writeOnnx } from "./write.ts";

engineSuite("ONNX Runtime", async (checkpoint, folder, settings) => {
  await writeOnnx(folder, {
    ...checkpoint,
    typeOf: (spec) => ONNX_FORMAT.typeOf(checkpoint.shape, "f32", spec),
    blocks: () => Promise.resolve(undefined),
    importance: () => undefined,
  });
  return loadOnnx(folder, checkpoint.shape, settings);
}, 1e-4);
