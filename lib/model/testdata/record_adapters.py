"""Records how PEFT saves each kind of adapter, and what it computes with one, as the tests' oracle.

PEFT gives the configs and the tensors' names. Seeded values then take the tensors' place, so that
no weights need be kept. Run from the project's folder, with torch, transformers and peft installed:
    python lib/model/testdata/record_adapters.py
"""
import json, pathlib, subprocess, tempfile

import peft, torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

TOKENS = [5, 300, 17, 319, 42, 7, 256, 99]
QV = ["q_proj", "v_proj"]
# Each is a base, a larger vocabulary or none, and LoraConfig's arguments. "llama3" alone is untied.
CASES = {
    "LoRA": ("llama", None, dict(target_modules="all-linear", r=6)),
    "rsLoRA with ranks and alphas by module": ("qwen3", None, dict(
        target_modules=QV + ["down_proj"], use_rslora=True,
        rank_pattern={"v_proj": 8}, alpha_pattern={r"1\.mlp.down_proj": 1, "^model.layers.0.self_attn.q_proj": 7})),
    "DoRA": ("llama3", None, dict(target_modules=QV + ["up_proj", "embed_tokens"], use_dora=True)),
    "LoRA on GPT-2's transposed matrices": ("gpt2", None, dict(target_modules=["c_attn", "c_proj"], lora_bias=True)),
    "DoRA on GPT-2's transposed matrices": ("gpt2", None, dict(target_modules=["c_attn", "c_proj"], use_dora=True)),
    "MiCA": ("llama3", None, dict(target_modules=QV + ["embed_tokens"], init_lora_weights="mica")),
    "NoRA": ("llama", None, dict(target_modules=QV + ["down_proj"], init_lora_weights="nora")),
    "trained biases": ("qwen2", None, dict(target_modules=QV, bias="all")),
    "LoRA on a tied head": ("llama", None, dict(target_modules=["lm_head"])),
    "LoRA on a tied table": ("llama", None, dict(target_modules=["embed_tokens"])),
    "LoRA on both tied tables, kept tied": ("llama", None, dict(target_modules=["embed_tokens", "lm_head"], ensure_weight_tying=True)),
    "a saved head and norm": ("llama", None, dict(target_modules=QV, modules_to_save=["lm_head", "input_layernorm"])),
    "a saved table": ("llama", None, dict(target_modules=QV, modules_to_save=["embed_tokens"])),
    "a saved table, kept tied": ("llama", None, dict(target_modules=QV, modules_to_save=["embed_tokens"], ensure_weight_tying=True)),
    "a larger vocabulary": ("llama", 324, dict(target_modules=QV)),
    "a larger vocabulary in saved tables": ("llama3", 324, dict(target_modules=QV, modules_to_save=["embed_tokens", "lm_head"])),
    "a larger vocabulary in a saved tied table": ("llama", 324, dict(target_modules=QV, modules_to_save=["embed_tokens"])),
    "a larger vocabulary under LoRA": ("llama", 324, dict(target_modules=["embed_tokens"])),
    "trainable tokens": ("llama", None, dict(target_modules=QV, trainable_token_indices=[319, 5])),
    "trainable tokens of a larger vocabulary": ("llama", 324, dict(target_modules=QV, trainable_token_indices={"embed_tokens": [322, 17]})),
}
WRITE_BASES = """import { tinyCheckpoint } from "./lib/model/testing.ts";
for (const name of Deno.args.slice(1)) await tinyCheckpoint(Deno.args[0], name);"""
WRITE_ADAPTERS = """import { tinyAdapter } from "./lib/model/adapter_testing.ts";
for (const [name, adapter] of Object.entries(JSON.parse(Deno.args[1]))) {
  await tinyAdapter(`${Deno.args[0]}/${name}`, adapter);
}"""


def load_base(folder, vocab_size):
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    if vocab_size:
        model.resize_token_embeddings(vocab_size)
    return model


def seed_of(tensor, saved):
    for seed, other in enumerate(saved):
        if torch.equal(tensor, other):
            return [seed]
        if torch.equal(tensor.t(), other):
            return [seed, True]


def logits(model):
    with torch.no_grad():
        return model.eval()(torch.tensor([TOKENS])).logits[0, -1]


adapters = {}
with tempfile.TemporaryDirectory() as parent:
    subprocess.run(["deno", "eval", WRITE_BASES, parent, *{case[0] for case in CASES.values()}], check=True)
    for name, (base, vocab_size, arguments) in CASES.items():
        config = peft.LoraConfig(task_type="CAUSAL_LM", **{"r": 4, "lora_alpha": 6, **arguments})
        model = peft.get_peft_model(load_base(f"{parent}/tiny-{base}", vocab_size), config)
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter.data.normal_()
        folder = pathlib.Path(parent, "saved", name)
        model.save_pretrained(folder)
        saved = load_file(folder / "adapter_model.safetensors")
        config = json.loads((folder / "adapter_config.json").read_text())
        del config["base_model_name_or_path"]
        tensors = [[key, list(tensor.shape), *seed_of(tensor, saved.values())] for key, tensor in saved.items()]
        adapters[name] = {"base": base, "config": config, "tensors": tensors}

    subprocess.run(["deno", "eval", WRITE_ADAPTERS, parent, json.dumps(adapters)], check=True)
    for name, (base, vocab_size, _) in CASES.items():
        model = load_base(f"{parent}/tiny-{base}", vocab_size)
        expected = logits(peft.PeftModel.from_pretrained(model, f"{parent}/{name}/adapter"))
        adapters[name]["logits"] = [round(value, 4) for value in expected.tolist()]

record = {"peft": peft.__version__, "tokens": TOKENS, "adapters": adapters}
pathlib.Path(__file__).with_name("adapters.json").write_text(json.dumps(record, separators=(",", ":")) + "\n")
