/** A model's own name comes before another's alias. */
export function named<Model extends { name: string; aliases?: string[] }>(
  models: readonly Model[],
  name: string,
): Model | undefined {
  return models.find((model) => model.name === name) ??
    models.find((model) => plainName(model.name) === plainName(name)) ??
    models.find(({ aliases }) => aliases?.includes(name)) ??
    models.find(({ aliases }) => aliases?.map(plainName).includes(plainName(name)));
}

/** As in Ollama, letter case, the tag `:latest` and the Hub's host need not be given. */
export function plainName(name: string): string {
  return name.toLowerCase().replace(/:latest$/, "").replace(/^(hf|huggingface)\.co\//, "");
}
