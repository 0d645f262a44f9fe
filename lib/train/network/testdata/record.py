"""Records PyTorch's gradients and AdamW's losses for the tiny checkpoints, as the tests' oracle.

Run from the project's folder, with torch and transformers installed:
    python lib/train/network/testdata/record.py
"""
import json, pathlib, shutil, subprocess, tempfile

import torch
from transformers import AutoModel, AutoModelForCausalLM

IMPORTS = """import * as tiny from "./lib/train/network/testing.ts";
import { architectureOf } from "./lib/train/network/architecture.ts";"""
WRITE = """const folders = {};
for (const name of [...tiny.ENCODERS, ...tiny.DECODERS]) folders[name] = await tiny.writeTiny(Deno.args[0], name);
console.log(JSON.stringify([folders, tiny.ENCODERS, tiny.SEQUENCES]));"""
# The gradient is added to a copy of each checkpoint, which Lathe reads under its own names.
SUMMARIZE = """const all = {};
for (const [name, folder] of Object.entries(JSON.parse(Deno.args[0]))) {
  const [before, after] = [await tiny.openTiny(folder, name), await tiny.openTiny(folder + "-moved", name)];
  all[name] = Object.fromEntries([...architectureOf(before.shape).tensors.keys()].map((tensor) => {
    const start = before.read(tensor);
    const gradient = after.read(tensor).map((value, i) => (value - start[i]) / 100);
    return [tensor, tiny.summarize(gradient).map((value) => +value.toPrecision(5))];
  }));
}
console.log(JSON.stringify(all));"""


def deno(code, argument):
    return json.loads(subprocess.check_output(["deno", "eval", "--lock=deno.lock", IMPORTS + code, argument]))


def probe_loss(model):
    hidden = torch.cat([model(row[None]).last_hidden_state[0] for row in sequences])
    return (hidden.flatten() * torch.arange(hidden.numel(), dtype=torch.float64).sin()).sum() / len(hidden)


def next_token_loss(model):
    logits = torch.cat([model(row[None]).logits[0, 1:-1] for row in sequences])
    return torch.nn.functional.cross_entropy(logits, torch.cat([row[2:] for row in sequences]))


def adamw_losses(model, loss_of):
    """With frozen tables. Only matrices decay."""
    for module in [*model.modules()]:
        if isinstance(module, torch.nn.Embedding) or module is model.get_output_embeddings():
            module.requires_grad_(False)
    if hasattr(model, "embeddings"):
        model.embeddings.requires_grad_(False)
    trained = [p for p in model.parameters() if p.requires_grad]
    groups = [{"params": [p for p in trained if p.dim() == dim], "weight_decay": 5.0 * (dim - 1)} for dim in (1, 2)]
    optimizer = torch.optim.AdamW(groups, 2e-3, betas=(0.8, 0.95))
    for _ in range(6):
        optimizer.zero_grad()
        (loss := loss_of(model)).backward()
        yield [loss.item(), torch.nn.utils.clip_grad_norm_(trained, 0.5).item()]
        optimizer.step()


torch.set_num_threads(1)
with tempfile.TemporaryDirectory() as parent:
    folders, encoders, sequences = deno(WRITE, parent)
    sequences = [torch.tensor(row) for row in sequences]
    references = {}
    for name, folder in folders.items():
        kind, loss_of = (AutoModel, probe_loss) if name in encoders else (AutoModelForCausalLM, next_token_loss)
        model = kind.from_pretrained(folder, dtype=torch.float32)
        (loss := loss_of(model)).backward()
        references[name] = {"loss": loss.item()}
        for parameter in model.parameters():
            if parameter.grad is not None:
                parameter.data = parameter.data + 100 * parameter.grad
        model.save_pretrained(folder + "-moved")
        shutil.copytree(folder, folder + "-moved", ignore=shutil.ignore_patterns("*.safetensors"), dirs_exist_ok=True)
        if name in ("bert", "llama"):
            references[name]["steps"] = [*adamw_losses(kind.from_pretrained(folder, dtype=torch.float32), loss_of)]
    for name, gradients in deno(SUMMARIZE, json.dumps(folders)).items():
        references[name]["gradients"] = gradients
path = pathlib.Path(__file__).with_name("reference.json")
path.write_text(json.dumps(references, separators=(",", ":")) + "\n")
