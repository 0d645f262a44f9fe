"""Records token ids from Hugging Face's own tokenizers. Needs `pip install transformers`.

real_tokens.json has the ids of two real models. tiny_tokenizers.json has one small tokenizer of
each kind that the GGUF writer knows, trained on the texts below, with the ids that it gives.
"""
import json
from pathlib import Path

import transformers
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

TEXTS = [
    "Hello, world! It's the cat's toy; we'll see, and THEY'VE gone to parseHTMLFile.",
    "Café naïve façade, Ångström über Straße, ¿qué pasó? Việt Nam",
    "cafe\u0301 with a combining accent, and A\u030angstro\u0308m",
    "今天天气很好。日本語のテキスト、カタカナ。한국어 문장입니다.",
    "Привет, мир! مرحبا بالعالم नमस्ते दुनिया",
    "emoji 😀🎉 👩\u200d👩\u200d👧\u200d👦 🇫🇷 👍🏽 ❤\ufe0f",
    "1 12 123 1234 1234567890 3.14159 1,000,000 2024-12-25 ½ x² ٣٤٥ １２３",
    "a  b   c    d        e                                 f   1  2",
    "  leading and trailing   ",
    "tabs\t\tand\n\n\nlines\r\n \n  indented\n\tno\u00a0break\u3000wide",
    "def f(x):\n    return x ** 2  # </a> => {'k': [1, 2]}/\n",
    " ",
    "",
]
HERE = Path(__file__).parent


def save(name, value):
    (HERE / name).write_text(json.dumps(value, ensure_ascii=False) + "\n", encoding="utf-8")


real = {}
for model in ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]:
    # Not AutoTokenizer: in Transformers 5 it drops the Digits step of SmolLM2's tokenizer.json,
    # which moves the split in a run of spaces before a digit.
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(model)
    texts = TEXTS + ["before<|endoftext|> after <|im_end|>\n"]
    real[model] = [[text, tokenizer.encode(text, add_special_tokens=False)] for text in texts]
save("real_tokens.json", {"transformers": transformers.__version__, "models": real})


def split(pattern):
    return pre_tokenizers.Sequence([
        pre_tokenizers.Split(Regex(pattern), "isolated"),
        pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
    ])


WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|%s| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
UPPER, LOWER, LEAD = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]", r"[^\r\n\p{L}\p{N}]?"
TEKKEN = f"{LEAD}{UPPER}*{LOWER}+|{LEAD}{UPPER}+{LOWER}*|" + r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
ENDING = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
O200K = f"{LEAD}{UPPER}*{LOWER}+{ENDING}|{LEAD}{UPPER}+{LOWER}*{ENDING}|" + r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
LEGACY = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
KINDS = {
    "qwen2": (normalizers.NFC(), split(WORDS % r"\p{N}"), {}),
    "dbrx": (None, split(WORDS % r"\p{N}{1,3}"), {}),
    "llama3": (None, split(WORDS % r"\p{N}{1,3}"), {"ignore_merges": True}),
    "tekken": (None, split(TEKKEN), {"ignore_merges": True}),
    "llama2": (LEGACY, None, {"byte_fallback": True}),
    "mistral": (None, pre_tokenizers.Metaspace(prepend_scheme="first", split=False), {"byte_fallback": True}),
    "phi3": (LEGACY, None, {"byte_fallback": True}),
    "phi4": (None, split(O200K), {}),
    "gemma3": (normalizers.Replace(" ", "▁"), pre_tokenizers.Split(" ", "merged_with_previous"), {"byte_fallback": True}),
}

tiny = {}
for kind, (normalizer, pre_tokenizer, options) in KINDS.items():
    falls_back = "byte_fallback" in options
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>" if falls_back else None, **options))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    tokenizer.decoder = decoders.ByteFallback() if falls_back else decoders.ByteLevel()
    specials = ["<unk>", "<s>", "</s>"]
    byte_tokens = [f"<0x{byte:02X}>" for byte in range(256)] if falls_back else []
    trainer = trainers.BpeTrainer(
        vocab_size=500,
        special_tokens=specials + byte_tokens,
        initial_alphabet=[] if falls_back else pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    # Without the other scripts, so that they have to be spelled in bytes.
    # These two split on case and keep combining marks in a word, which only merges can show.
    cased = ["नमस्ते दुनिया, हिन्दी ÉTAT приВет ПРИВЕТ"] * 3 if kind in ("tekken", "phi4") else []
    tokenizer.train_from_iterator(TEXTS[:2] + TEXTS[6:] + cased, trainer)
    definition = json.loads(tokenizer.to_str())
    definition["added_tokens"] = definition["added_tokens"][: len(specials)]
    last = definition["added_tokens"][-1]
    last["rstrip"] = kind.startswith("phi")
    if kind == "gemma3":
        spaces = {**last, "id": definition["model"]["vocab"]["▁▁"], "content": "▁▁", "special": False}
        definition["added_tokens"].append(spaces)
    tokenizer = Tokenizer.from_str(json.dumps(definition))
    texts = TEXTS + cased[:1] + ["<s>Hello</s> world", "Hello</s>world"]
    tiny[kind] = {"tokenizer": definition, "cases": [[text, tokenizer.encode(text).ids] for text in texts]}
save("tiny_tokenizers.json", tiny)
