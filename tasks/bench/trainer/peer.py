"""Trains with PyTorch, a round at a time: a line of batches in, a line of seconds and losses out.

    python peer.py encoder|decoder FOLDER THREADS LEARNING_RATE ANSWER_TOKENS
"""
import json, sys, time

import torch
from transformers import AutoModel, AutoModelForCausalLM

kind, folder, threads, rate, answer = *sys.argv[1:3], int(sys.argv[3]), float(sys.argv[4]), int(sys.argv[5])
torch.set_num_threads(threads)
model = (AutoModel if kind == "encoder" else AutoModelForCausalLM).from_pretrained(folder, dtype=torch.float32).train()
(model.embeddings if kind == "encoder" else model.get_input_embeddings()).requires_grad_(False)
trained = [p for p in model.parameters() if p.requires_grad]
optimizer = torch.optim.AdamW(trained, rate, weight_decay=0, fused=True)


def loss_of(ids):
    if kind == "encoder":
        return model(ids).last_hidden_state[:, 0].square().mean()
    hidden = model.base_model(ids[:, :-1], use_cache=False).last_hidden_state[:, -answer:]
    return torch.nn.functional.cross_entropy(model.lm_head(hidden).flatten(0, 1).float(), ids[:, -answer:].flatten())


for line in sys.stdin:
    start, losses = time.perf_counter(), []
    for batch in json.loads(line):
        with torch.autocast("cpu", torch.bfloat16, enabled=torch.cpu._is_avx512_bf16_supported()):
            loss = loss_of(torch.tensor(batch))
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1)
        optimizer.step(), optimizer.zero_grad()
        losses.append(loss.item())
    print(json.dumps({"seconds": time.perf_counter() - start, "losses": losses, "version": torch.__version__}), flush=True)
