"""Records what llama.cpp's converter makes of the tiny checkpoints and merged adapters, as the tests' oracle.

Run from the project's folder, with torch, transformers and peft installed:
    python lib/runtimes/gguf/testdata/record_converter.py LLAMA_CPP_SOURCE
"""
import hashlib, json, pathlib, subprocess, sys, tempfile

sys.path[:0] = [sys.argv[1], f"{sys.argv[1]}/gguf-py"]
import gguf, peft, torch
from conversion import get_model_class
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

CLASSES = {
    "yarn": "Qwen2ForCausalLM",
    "qwen3_moe": "Qwen3MoeForCausalLM",
    "gemma3": "Gemma3ForCausalLM",
    "phi3": "Phi3ForCausalLM",
    "smollm3": "SmolLM3ForCausalLM",
    "qwen3_5": "Qwen3_5ForCausalLM",
    "gemma4": "Gemma4ForCausalLM",
    "lfm2": "Lfm2ForCausalLM",
    "ministral3": "Ministral3ForCausalLM",
    "granite": "GraniteMoeHybridForCausalLM",
    "olmo3": "Olmo3ForCausalLM",
}
TYPES = {"UINT32": "u32", "INT32": "i32", "FLOAT32": "f32", "BOOL": "bool", "STRING": "string"}
WRITE = """import { tinyCheckpoint } from "./lib/model/testing.ts";
for (const name of Deno.args.slice(1)) await tinyCheckpoint(Deno.args[0], name);"""

ADAPTERS = ["LoRA", "rsLoRA with ranks and alphas by module", "DoRA", "a larger vocabulary in saved tables"]
WRITE_ADAPTERS = """import { tinyAdapter } from "./lib/model/adapter_testing.ts";
import recorded from "./lib/model/testdata/adapters.json" with { type: "json" };
for (const kind of Deno.args.slice(1)) await tinyAdapter(`${Deno.args[0]}/${kind}`, recorded.adapters[kind]);"""


def converted(folder, architecture):
    path = folder / "model.gguf"
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({**config, "architectures": [architecture]}))
    model = get_model_class(architecture)(folder, gguf.LlamaFileType.ALL_F32, path, eager=True)
    # The converter knows pre-tokenizers only by the hashes of real ones.
    getattr(model, "impl", model).set_vocab = lambda: None
    model.write()
    reader = gguf.GGUFReader(path)
    prefix = reader.fields["general.architecture"].contents() + "."
    return {
        "architecture": prefix[:-1],
        "metadata": {
            key.removeprefix(prefix): field.contents()
            for key, field in reader.fields.items()
            if key.startswith(prefix)
        },
        "types": {
            key.removeprefix(prefix): TYPES[field.types[-1].name]
            for key, field in reader.fields.items()
            if key.startswith(prefix)
        },
        # An exponential's last bit depends on who computes it.
        "values": {each.name: each.data.tolist() for each in reader.tensors if each.name.endswith("ssm_a")},
        "tensors": {
            each.name: [each.shape.tolist()[::-1], hashlib.sha256(each.data.tobytes()).hexdigest()[:8]]
            for each in reader.tensors
        },
    }


def merged(folder):
    base = AutoModelForCausalLM.from_pretrained(next(folder.glob("tiny-*")), dtype=torch.float32)
    for name, tensor in load_file(folder / "adapter/adapter_model.safetensors").items():
        if name.endswith("embed_tokens.weight"):
            base.resize_token_embeddings(len(tensor))
    peft.PeftModel.from_pretrained(base, folder / "adapter").merge_and_unload().save_pretrained(folder / "merged")
    return folder / "merged", type(base).__name__


with tempfile.TemporaryDirectory() as name:
    parent = pathlib.Path(name)
    subprocess.run(["deno", "eval", WRITE, parent, *CLASSES], check=True)
    subprocess.run(["deno", "eval", WRITE_ADAPTERS, parent, *ADAPTERS], check=True)
    files = {
        "converted.json": {name: converted(parent / f"tiny-{name}", each) for name, each in CLASSES.items()},
        "converted_adapters.json": {kind: converted(*merged(parent / kind)) for kind in ADAPTERS},
    }
for name, recorded in files.items():
    pathlib.Path(__file__).with_name(name).write_text(json.dumps(recorded, separators=(",", ":")) + "\n")
