"""Records the vectors of sentence-transformers, as the tests' oracle.

Run from the project's folder, with sentence-transformers installed:
    python lib/embed/testdata/record.py
"""
import json, pathlib, subprocess, tempfile

from sentence_transformers import SentenceTransformer

TINY_TEXTS = ["A lathe turns steel", "", "é to size, 42", "abcdefghijklmnopqrstuvwxyz abcdefghij", "οδοσ ΟΔΟΣ", "a𠀀b"]
REAL = "sentence-transformers/all-MiniLM-L6-v2"
REAL_TEXTS = [
    "A lathe turns steel down to size.",
    "Naïve CAFÉ prices: €4.50\t東京 😀 x_y->z()",
    "The chuck holds the work, and the tailstock steadies its far end. " * 14,
    "ΟΔΟΣ ΟΔΥΣΣΕΥΣ",
    "a𠀀𠀁b 𪜀",
    "안녕하세요, नमस्ते दुनिया",
    # Over the 256 tokens that the library reads.
    "A lathe turns steel. " * 43 + "The orchestra tuned its violins before the concert. " * 8,
]
WRITE = """import { TINY_EMBEDDERS, tinyEmbedder } from "./lib/embed/testing.ts";
for (const name of Object.keys(TINY_EMBEDDERS)) await tinyEmbedder(Deno.args[0], name);"""


def record(model, texts):
    vectors = SentenceTransformer(model, device="cpu").encode(texts).tolist()
    return {"texts": texts, "vectors": [[round(value, 5) for value in row] for row in vectors]}


references = {REAL: record(REAL, REAL_TEXTS)}
with tempfile.TemporaryDirectory() as parent:
    subprocess.run(["deno", "eval", WRITE, parent], check=True)
    for folder in sorted(pathlib.Path(parent).iterdir()):
        references[folder.name.removeprefix("tiny-")] = record(str(folder), TINY_TEXTS)
path = pathlib.Path(__file__).with_name("vectors.json")
path.write_text(json.dumps(references, separators=(",", ":")) + "\n")
