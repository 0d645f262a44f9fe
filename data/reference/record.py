"""Records what Transformers computes on real weights, as the oracle of the tests.

Run from the project's folder, with torch and transformers installed:
    python data/reference/record.py
"""
import json, pathlib, subprocess

import torch, transformers
from huggingface_hub import hf_hub_download

MODELS = ["openai-community/gpt2", "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
WINDOW, TOKENS, GREEDY_TOKENS = 1024, 1536, 48
PROMPT = "The history of the printing press begins"
PRINT_TEXT = """import { defaultText } from "./lib/model/corpus.ts";
console.log(defaultText("evaluation").slice(0, 20000));"""

text = subprocess.run(["deno", "eval", PRINT_TEXT], check=True, capture_output=True, text=True).stdout
rows = []
for name in MODELS:
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=hf_hub_download(name, "tokenizer.json"))
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    windows = torch.tensor([tokenizer.encode(text, add_special_tokens=False)[:TOKENS]]).split(WINDOW, 1)
    prompt = torch.tensor([tokenizer.encode(PROMPT, add_special_tokens=False)])
    with torch.no_grad():
        total = sum(model(ids, labels=ids).loss.double() * (ids.shape[1] - 1) for ids in windows)
        greedy = model.generate(prompt, do_sample=False, max_new_tokens=GREEDY_TOKENS)
    rows.append({
        "model": name,
        "perplexity": (total / (TOKENS - len(windows))).exp().item(),
        "greedy_tokens": greedy[0, prompt.shape[1]:].tolist(),
    })
reference = {
    "format": 1,
    "transformers": transformers.__version__,
    "window_tokens": WINDOW,
    "text_tokens": TOKENS,
    "prompt": PROMPT,
    "models": rows,
}
pathlib.Path(__file__).with_name("transformers.json").write_text(json.dumps(reference) + "\n")
