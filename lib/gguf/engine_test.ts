import { engineSuite } from "../engine/suite.ts";
import { loadGguf } from "./engine.ts";
import { plainGguf } from "./testing.ts";

// ggml takes GELU from a table in f16.
engineSuite(
  "llama.cpp",
  async (checkpoint, folder, settings) =>
    (await loadGguf(await plainGguf(checkpoint, folder), settings)).engine,
  3e-3,
);
