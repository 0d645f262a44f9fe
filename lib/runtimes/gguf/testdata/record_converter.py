"""Records what llama.cpp's converter makes of the tiny checkpoints, as the tests' oracle.

Run from the project's folder, with torch and transformers installed:
    python lib/runtimes/gguf/testdata/record_converter.py LLAMA_CPP_SOURCE
"""
import hashlib, json, pathlib, subprocess, sys, tempfile

sys.path[:0] = [sys.argv[1], f"{sys.argv[1]}/gguf-py"]
import gguf
from conversion import get_model_class

CLASSES = {
    "yarn": "Qwen2ForCausalLM",
    "qwen3_moe": "Qwen3MoeForCausalLM",
    "gemma3": "Gemma3ForCausalLM",
    "phi3": "Phi3ForCausalLM",
    "smollm3": "SmolLM3ForCausalLM",
}
WRITE = """import { tinyCheckpoint } from "./lib/model/testing.ts";
for (const name of Deno.args.slice(1)) await tinyCheckpoint(Deno.args[0], name);"""

recorded = {}
with tempfile.TemporaryDirectory() as parent:
    subprocess.run(["deno", "eval", WRITE, parent, *CLASSES], check=True)
    for name, architecture in CLASSES.items():
        folder, path = pathlib.Path(parent, f"tiny-{name}"), pathlib.Path(parent, f"{name}.gguf")
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps({**config, "architectures": [architecture]}))
        model = get_model_class(architecture)(folder, gguf.LlamaFileType.ALL_F32, path, eager=True)
        # The converter knows pre-tokenizers only by the hashes of real ones.
        model.set_vocab = lambda: None
        model.write()
        reader = gguf.GGUFReader(path)
        prefix = reader.fields["general.architecture"].contents() + "."
        recorded[name] = {
            "architecture": prefix[:-1],
            "metadata": {
                key.removeprefix(prefix): field.contents()
                for key, field in reader.fields.items()
                if key.startswith(prefix)
            },
            "tensors": {
                each.name: [each.shape.tolist()[::-1], hashlib.sha256(each.data.tobytes()).hexdigest()[:8]]
                for each in reader.tensors
            },
        }
path = pathlib.Path(__file__).with_name("converted.json")
path.write_text(json.dumps(recorded, separators=(",", ":")) + "\n")
