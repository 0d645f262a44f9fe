"""Records what Transformers computes for the tiny checkpoints, as the tests' oracle.

Run from the project's folder, with torch and transformers installed:
    python lib/model/testdata/record.py
"""
import json, pathlib, subprocess, tempfile

import torch
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

TEXT = "The lathe turns steel down to size, one thin pass at a time: naïve, 42."
WRITE = """import { TINY_NAMES, tinyCheckpoint } from "./lib/model/testing.ts";
for (const name of TINY_NAMES) await tinyCheckpoint(Deno.args[0], name);"""

SLIDING, FULL = "sliding_attention", "full_attention"
# A tiny checkpoint, and changes to its config.
VARIED = [
    ("mistral", {"layer_types": [FULL, SLIDING], "head_dim": 16}),
    ("gemma3", {"layer_types": [FULL, SLIDING, SLIDING], "sliding_window_pattern": [0, 1, 1]}),
    ("qwen2", {"rope_scaling": {"rope_type": "yarn", "factor": 4.0}, "max_position_embeddings": None}),
]

references = {"varied": []}
with tempfile.TemporaryDirectory() as parent:
    subprocess.run(["deno", "eval", WRITE, parent], check=True)
    for folder in sorted(pathlib.Path(parent).iterdir()):
        tokens = PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json")).encode(TEXT)
        model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        with torch.no_grad():
            output = model(torch.tensor([tokens]), labels=torch.tensor([tokens]))
        references[folder.name.removeprefix("tiny-")] = {
            "text": TEXT,
            "tokens": tokens,
            "logits": {
                position: [round(value, 5) for value in output.logits[0, position].tolist()]
                for position in (0, 11, len(tokens) - 1)
            },
            "perplexity": output.loss.exp().item(),
        }
    for name, changes in VARIED:
        folder = pathlib.Path(parent, f"tiny-{name}")
        config = {**json.loads((folder / "config.json").read_text()), **changes}
        config = {key: value for key, value in config.items() if value is not None}
        (folder / "config.json").write_text(json.dumps(config))
        with torch.no_grad():
            logits = AutoModelForCausalLM.from_pretrained(folder)(torch.tensor([tokens])).logits
        last = [round(value, 5) for value in logits[0, -1].tolist()]
        references["varied"].append({"config": config, "tokens": tokens, "logits": last})
path = pathlib.Path(__file__).with_name("tiny_reference.json")
path.write_text(json.dumps(references, separators=(",", ":")) + "\n")
