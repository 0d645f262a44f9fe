"""Records what Transformers computes for the tiny checkpoints, as the tests' oracle.

Run from the project's folder, with torch and transformers installed:
    python lib/model/testdata/record.py
"""
import copy, json, pathlib, subprocess, tempfile

import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

TEXT = "The lathe turns steel down to size, one thin pass at a time: naïve, 42."
WRITE = """import { TINY_NAMES, tinyCheckpoint } from "./lib/model/testing.ts";
for (const name of TINY_NAMES) await tinyCheckpoint(Deno.args[0], name);"""
REWRITE = """import { writeSyntheticCheckpoint } from "./lib/model/synthetic.ts";
await writeSyntheticCheckpoint(Deno.args[0], JSON.parse(Deno.args[1]));"""

SLIDING, FULL = "sliding_attention", "full_attention"
# A tiny checkpoint, and changes to its config.
VARIED = [
    ("mistral", {"layer_types": [FULL, SLIDING], "head_dim": 16}),
    ("gemma3", {"layer_types": [FULL, SLIDING, SLIDING], "sliding_window_pattern": [0, 1, 1]}),
    ("qwen2", {"rope_scaling": {"rope_type": "yarn", "factor": 4.0}, "max_position_embeddings": None}),
    ("granite", {"model_type": "granite", "layer_types": None}),
    ("olmo3", {"model_type": "olmo2", "rope_scaling": None, "sliding_window": None}),
]


@torch.no_grad()
def guesses(model, folder, tokens):
    """The draft head's logits after each of the last two tokens, which the model itself has not read.

    Transformers has no such head, so it is put together from a layer of Qwen3.5, as llama.cpp does.
    """
    stored = {name.removeprefix("model.mtp."): value for name, value in load_file(folder / "model.safetensors").items()}
    base, embed = model.model, model.get_input_embeddings()
    layer = copy.deepcopy(base.layers[model.config.layer_types.index("full_attention")])
    layer.load_state_dict({name: stored["layers.0." + name] for name in layer.state_dict()})
    norm = lambda name, x: torch.func.functional_call(base.norm, {"weight": stored[name + ".weight"]}, x)
    hidden = base(torch.tensor([tokens[:-2]])).last_hidden_state
    hidden = torch.cat([torch.zeros_like(hidden[:, :1]), hidden], 1)
    rows = []
    for count in (len(tokens) - 1, len(tokens)):
        halves = norm("pre_fc_norm_embedding", embed(torch.tensor([tokens[:count]]))), norm("pre_fc_norm_hidden", hidden)
        x = torch.cat(halves, -1) @ stored["fc.weight"].T
        last = norm("norm", layer(x, base.rotary_emb(x, torch.arange(count)[None])))[:, -1:]
        hidden = torch.cat([hidden, last], 1)
        rows.append([round(value, 5) for value in model.lm_head(last).flatten().tolist()])
    return rows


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
        if getattr(model.config, "mtp_num_hidden_layers", 0):
            references["guesses"] = guesses(model, folder, tokens)
    for name, changes in VARIED:
        folder = pathlib.Path(parent, f"tiny-{name}")
        config = {**json.loads((folder / "config.json").read_text()), **changes}
        config = {key: value for key, value in config.items() if value is not None}
        subprocess.run(["deno", "eval", REWRITE, folder, json.dumps(config)], check=True)
        with torch.no_grad():
            logits = AutoModelForCausalLM.from_pretrained(folder)(torch.tensor([tokens])).logits
        last = [round(value, 5) for value in logits[0, -1].tolist()]
        references["varied"].append({"config": config, "tokens": tokens, "logits": last})
path = pathlib.Path(__file__).with_name("tiny_reference.json")
path.write_text(json.dumps(references, separators=(",", ":")) + "\n")
