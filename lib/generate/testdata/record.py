"""Records what Transformers generates under several generation configs, as the tests' oracle.

Run from the project's folder, with torch and transformers installed:
    python lib/generate/testdata/record.py
"""
import json, pathlib, subprocess, tempfile

import torch
from transformers import AutoModelForCausalLM

PROMPT = [72, 101, 108, 108, 111]
WRITE = """import { tinyCheckpoint } from "./lib/model/testing.ts";
await tinyCheckpoint(Deno.args[0], "llama");"""

with tempfile.TemporaryDirectory() as parent:
    subprocess.run(["deno", "eval", WRITE, parent], check=True)
    folder = pathlib.Path(parent) / "tiny-llama"

    def generate(**settings):
        config = {"do_sample": False, "max_new_tokens": 16, "eos_token_id": eos, **settings}
        (folder / "generation_config.json").write_text(json.dumps(config))
        model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        tokens = model.generate(torch.tensor([PROMPT]))[0, len(PROMPT):].tolist()
        return {"config": config, "tokens": [token for token in tokens if token != eos]}

    eos = json.loads((folder / "config.json").read_text())["eos_token_id"]
    plain = generate()["tokens"]
    ending, looping = [[[eos], 50.0]], [[[65], 50.0]]
    cases = [
        generate(),
        generate(temperature=1.5, top_k=20, typical_p=0.5),
        generate(suppress_tokens=[plain[0], plain[3]]),
        generate(begin_suppress_tokens=[plain[0]]),
        generate(begin_suppress_tokens=[plain[1]]),
        generate(bad_words_ids=[plain[2:5], [plain[0], plain[0], plain[1]]]),
        generate(bad_words_ids=[[PROMPT[-1], plain[0]]]),
        generate(bad_words_ids=[[eos], [1, 2]], sequence_bias=ending),
        generate(sequence_bias=[[plain[1:2] + [66], 50.0]]),
        generate(sequence_bias=looping, no_repeat_ngram_size=2),
        generate(sequence_bias=looping, repetition_penalty=20.0),
        generate(sequence_bias=ending, min_new_tokens=3),
        generate(sequence_bias=ending, min_length=9),
        generate(sequence_bias=ending, min_length=9, min_new_tokens=2),
        generate(max_new_tokens=None, max_length=12),
        generate(max_new_tokens=4, max_length=7),
    ]
path = pathlib.Path(__file__).with_name("generation_configs.json")
path.write_text(json.dumps({"prompt": PROMPT, "cases": cases}, separators=(",", ":")) + "\n")
