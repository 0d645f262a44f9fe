"""Records the vectors and scores of sentence-transformers, as the tests' oracle.

Run from the project's folder, with sentence-transformers installed:
    python lib/embed/testdata/record.py
"""
import json, pathlib, subprocess, tempfile

from sentence_transformers import CrossEncoder, SentenceTransformer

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
# The last queries and documents are too long for their models.
TINY_PAIRS = (
    ["a lathe", "é 42", "abcdefghijklmnopqrstu"],
    ["turns steel", "", "a mill", "uvwxyz abcdefghijk", "zyxwvutsrqponmlkjihgfedcba zyxwv"],
)
REAL_RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
REAL_PAIRS = (
    ["What does a lathe do?", "Où est 東京?"],
    ["A lathe spins a workpiece against a cutting tool.", "", *REAL_TEXTS[:3], "A lathe turns steel. " * 120],
)
WRITE = """import { TINY_EMBEDDERS, tinyEmbedder, tinyReranker } from "./lib/embed/testing.ts";
for (const name of Object.keys(TINY_EMBEDDERS)) {
  await tinyEmbedder(Deno.args[0], name);
  await tinyReranker(Deno.args[0], name);
}"""


def vectors_of(model, texts):
    vectors = SentenceTransformer(model, device="cpu").encode(texts).tolist()
    return {"texts": texts, "vectors": [[round(value, 5) for value in row] for row in vectors]}


def scores_of(model, queries, documents):
    predict = CrossEncoder(model, device="cpu").predict
    scores = lambda query: [round(float(predict([(query, text)])[0]), 5) for text in documents]
    return [{"query": query, "documents": documents, "scores": scores(query)} for query in queries]


vectors = {REAL: vectors_of(REAL, REAL_TEXTS)}
scores = {REAL_RERANKER: scores_of(REAL_RERANKER, *REAL_PAIRS)}
with tempfile.TemporaryDirectory() as parent:
    subprocess.run(["deno", "eval", WRITE, parent], check=True)
    for name in ["bert", "distilbert", "roberta"]:
        vectors[name] = vectors_of(f"{parent}/tiny-{name}", TINY_TEXTS)
        scores[name] = scores_of(f"{parent}/rerankers/tiny-{name}", *TINY_PAIRS)
for name, references in [("vectors.json", vectors), ("scores.json", scores)]:
    text = json.dumps(references, separators=(",", ":"))
    pathlib.Path(__file__).with_name(name).write_text(text + "\n")
