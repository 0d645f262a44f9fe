import { z } from "zod";
import type { ErrorFormat } from "../api.ts";

export const OLLAMA_ERRORS: ErrorFormat = {
  schema: z.object({ error: z.string() }).meta({ id: "OllamaError" }),
  // Tools look for Ollama's words to learn that they should pull a model.
  body: ({ code, message }) => ({
    error: code === "model_not_found" ? `model not found. ${message}` : message,
  }),
};
