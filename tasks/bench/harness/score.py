"""Scores two local tasks with lm-evaluation-harness, on Transformers and on each server.

Takes a checkpoint's folder, a folder that holds choice.jsonl and text.jsonl, and base URLs.
Writes scores.json beside the tasks.
"""
import json, os, sys

checkpoint, folder, *urls = sys.argv[1:]
os.environ.update(HF_HUB_OFFLINE="1", HF_DATASETS_CACHE=folder)

import lm_eval
import transformers


def task(name, **fields):
    files = {"test": os.path.join(folder, f"{name}.jsonl")}
    source = {"dataset_path": "json", "dataset_kwargs": {"data_files": files}, "test_split": "test"}
    return {"task": name, **source, **fields}


def score(back_end, **arguments):
    tasks = [
        task("choice", output_type="multiple_choice", doc_to_text="start", doc_to_choice="endings",
             doc_to_target="right", metric_list=[{"metric": "acc"}]),
        task("text", output_type="loglikelihood_rolling", doc_to_text="", doc_to_target="text",
             metric_list=[{"metric": "word_perplexity"}]),
    ]
    run = lm_eval.simple_evaluate(back_end, arguments, tasks, batch_size=4, device="cpu", bootstrap_iters=0)
    return {
        "accuracy": run["results"]["choice"]["acc,none"],
        "word_perplexity": run["results"]["text"]["word_perplexity,none"],
        "log_likelihoods": [value for doc in run["samples"]["choice"] for value, _ in doc["filtered_resps"]],
    }


scores = {
    "lm_eval": lm_eval.__version__,
    "transformers": transformers.__version__,
    "reference": score("hf", pretrained=checkpoint, dtype="float32"),
    "servers": [
        score("local-completions", model="scored", tokenizer=checkpoint, base_url=f"{url}/v1/completions")
        for url in urls
    ],
}
with open(os.path.join(folder, "scores.json"), "w") as file:
    json.dump(scores, file)
