"""Prints Transformers' tokens and perplexity for the start of a text: score.py FOLDER TEXT TOKENS"""
import json, sys

import torch, transformers

folder, path, count = sys.argv[1], sys.argv[2], int(sys.argv[3])
tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=f"{folder}/tokenizer.json")
tokens = tokenizer.encode(open(path, encoding="utf-8").read(32 * count))[:count]
model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype="auto")
stored = model.dtype


def cast(module, dtype):
    for weight in module.parameters(recurse=False):
        weight.data = weight.data.to(dtype)


# It computes in f32, but widens only one module at a time, which halves the memory.
for module in model.modules():
    module.register_forward_pre_hook(lambda module, *_: cast(module, torch.float32))
    module.register_forward_hook(lambda module, *_: cast(module, stored))
with torch.no_grad():
    ids = torch.tensor([tokens])
    perplexity = model(ids, labels=ids).loss.double().exp().item()
print(json.dumps({"transformers": transformers.__version__, "tokens": tokens, "perplexity": perplexity}))
