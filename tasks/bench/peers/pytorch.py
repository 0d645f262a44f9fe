"""Times Transformers on PyTorch for `lathe bench peers`: a line of JSON in, a line of JSON out."""

import json
import sys
import time

import torch
from transformers import AutoModelForCausalLM
from transformers.pytorch_utils import Conv1D

folder, precision, threads = sys.argv[1:]
torch.set_num_threads(int(threads))
model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
if precision == "int8":
    # Dynamic quantization only sees Linear layers, and GPT-2 has its own kind.
    for parent in list(model.modules()):
        for name, old in parent.named_children():
            if isinstance(old, Conv1D):
                new = torch.nn.Linear(*old.weight.shape)
                new.weight.data, new.bias.data = old.weight.data.T.contiguous(), old.bias.data
                setattr(parent, name, new)
    model = torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear}, dtype=torch.qint8)
print(json.dumps(torch.__version__), flush=True)

for line in sys.stdin:
    ask = json.loads(line)
    tokens = torch.tensor([ask["prompt"]] * ask["clients"])
    cache, times = None, [time.perf_counter()]
    with torch.inference_mode():
        for _ in range(ask["output_tokens"]):
            step = model(tokens, past_key_values=cache, use_cache=True, logits_to_keep=1)
            best = step.logits[:, -1].topk(ask["top_k"])
            drawn = torch.multinomial((best.values / ask["temperature"]).softmax(-1), 1)
            tokens, cache = best.indices.gather(1, drawn), step.past_key_values
            times.append(time.perf_counter())
    since = lambda at: 1000 * (times[at] - times[0])
    print(json.dumps({"firstTokenMs": since(1), "totalMs": since(-1)}), flush=True)
