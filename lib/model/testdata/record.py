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

references = {}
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
path = pathlib.Path(__file__).with_name("tiny_reference.json")
path.write_text(json.dumps(references, separators=(",", ":")) + "\n")
