"""The rows of the step benchmark, and the data that both sides get."""

import gzip
import json
import os
import random
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from spin_jobs import GPT2, Json

# Of Spin's kernels, oneDNN, PyTorch's kernels and MKL.
WITHOUT_AVX512 = {
    "SPIN_CPU_ISA": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


@dataclass(frozen=True)
class Workload:
    title: str
    speed_goal: float  # times PyTorch's, at least
    memory_goal: float | None  # and at most
    tiny: Json  # changes to the config that make a step cheap
    model: Json = field(default_factory=lambda: {"config": GPT2})  # as in a spec
    task: str = "causal_lm"
    file: str | None = None  # in $SPIN_DATA; without one, rows are random and full
    columns: Callable[[Json], Json] = dict  # a record's text, and its text_pair, target or label
    lora: Json | None = None
    rounded_base: bool = False  # In bf16 PyTorch holds the frozen weights in that type, as the model is published.
    batch: int = 8  # of a rank
    length: int = 128
    precision: str | None = None  # unless given, the one in which PyTorch is faster on this processor
    quick_steps: int = 2  # ragged rows need more, since a batch's padding varies
    ranks: int = 1
    sharded: bool = False
    env: Json = field(default_factory=dict)


def translation(record: Json) -> Json:
    return {
        "text": "translate English to French: " + record["translation"]["en"],
        "target": record["translation"]["fr"],
    }


def inference(record: Json) -> Json:
    label = ["contradiction", "entailment", "neutral"].index(record["label"])
    return {"text": record["premise"], "text_pair": record["hypothesis"], "label": label}


def preference(record: Json) -> Json:
    label = len(record["chosen"]) % 2
    return {"text": record["chosen" if label else "rejected"], "label": label}


TINY_ENCODER = {"num_hidden_layers": 1, "hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
QWEN3_06B = {
    "model_type": "qwen3",
    "vocab_size": 151936,
    "hidden_size": 1024,
    "intermediate_size": 3072,
    "num_hidden_layers": 28,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "tie_word_embeddings": True,
}
BASE = Workload("GPT-2 124M, 8 x 128", 1.7, 0.65, tiny={"n_layer": 1, "n_embd": 16, "n_head": 2})
MODERNBERT = Workload(
    "ModernBERT-base on MNLI",
    2,
    0.6,
    tiny=TINY_ENCODER | {"num_hidden_layers": 2},
    model={"from": "answerdotai/ModernBERT-base", "config": {"label2id": {"0": 0, "1": 1, "2": 2}}},
    task="classification",
    file="mnli-dev-matched.jsonl",
    columns=inference,
    quick_steps=5,
)
WORKLOADS = {
    "gpt2": replace(BASE, precision="bf16"),
    "gpt2-fp32": replace(BASE, precision="fp32", memory_goal=0.8),
    "gpt2-long": replace(
        BASE,
        title="GPT-2 124M, 2 x 1024",
        model={"config": GPT2 | {"n_positions": 1024}},
        batch=2,
        length=1024,
        precision="bf16",
        quick_steps=1,
        memory_goal=0.6,
    ),
    "gpt2-ddp": replace(BASE, title="GPT-2 124M, two ranks against DDP", ranks=2, speed_goal=1.45),
    "gpt2-zero3": replace(
        BASE,
        title="GPT-2 124M, stage 3 on two ranks against FSDP2",
        ranks=2,
        sharded=True,
        speed_goal=1,
        memory_goal=None,
    ),
    "gpt2-avx2": replace(
        BASE, title="GPT-2 124M without AVX-512", precision="fp32", env=WITHOUT_AVX512, speed_goal=1, memory_goal=None
    ),
    "wikitext": replace(
        BASE,
        title="GPT-2 124M on WikiText",
        model={"from": "openai-community/gpt2", "init": "random", "config": {"n_positions": 128}},
        file="wiki.valid.raw",
        quick_steps=3,
        speed_goal=1.9,
    ),
    "t5": Workload(
        "T5-small on Multi30k",
        2,
        0.7,
        tiny={"num_layers": 1, "num_decoder_layers": 1, "d_model": 16, "d_ff": 16, "d_kv": 8, "num_heads": 2},
        model={"from": "google-t5/t5-small"},
        task="seq2seq",
        file="multi30k-en-fr-train.jsonl",
        columns=translation,
        batch=16,
        quick_steps=5,
    ),
    "bert": Workload(
        "BERT-base on MNLI",
        2,
        0.7,
        tiny=TINY_ENCODER,
        model={"from": "google-bert/bert-base-uncased", "config": {"label2id": {"0": 0, "1": 1, "2": 2}}},
        task="classification",
        file="mnli-dev-matched.jsonl",
        columns=inference,
        quick_steps=5,
    ),
    "modernbert": MODERNBERT,
    "modernbert-long": replace(
        MODERNBERT,
        title="ModernBERT-base on hh-rlhf",
        model=MODERNBERT.model | {"config": {"label2id": {"0": 0, "1": 1}}},
        file="hh-rlhf-test.jsonl.gz",
        columns=preference,
        batch=4,
        length=1024,
        quick_steps=3,
    ),
    "lora": Workload(
        "SmolLM2-135M with LoRA on hh-rlhf",
        2,
        0.5,
        tiny=TINY_ENCODER | {"num_key_value_heads": 1, "head_dim": 16},
        model={"from": "HuggingFaceTB/SmolLM2-135M-Instruct"},
        file="hh-rlhf-test.jsonl.gz",
        columns=lambda record: {"text": record["chosen"]},
        lora={"r": 16, "lora_alpha": 32, "lora_dropout": 0.05},
        batch=4,
        quick_steps=3,
        length=1024,
    ),
    "qwen3": Workload(
        "Qwen3-0.6B's shape with LoRA on all linear layers, 2 x 512",
        2,
        0.6,
        tiny=TINY_ENCODER | {"num_key_value_heads": 1, "head_dim": 16, "vocab_size": 512},
        model={"config": QWEN3_06B},
        lora={"r": 16, "lora_alpha": 32, "target_modules": "all-linear"},
        rounded_base=True,
        batch=2,
        length=512,
    ),
}
WORKLOADS["qlora"] = replace(
    WORKLOADS["qwen3"],
    title="Qwen3-0.6B's shape with QLoRA on all linear layers, 2 x 512",
    model={"config": QWEN3_06B, "load_in_4bit": True},
)


def has_native_bf16() -> bool:
    return not {"avx512_bf16", "amx_bf16", "bf16"}.isdisjoint(Path("/proc/cpuinfo").read_text().split())


def shrunk(work: Workload) -> Workload:
    model = work.model | {"init": "random", "config": work.model.get("config", {}) | work.tiny}
    return replace(work, title=f"{work.title}, shrunk", model=model)


def data_path(work: Workload) -> Path | None:
    folder = os.environ.get("SPIN_DATA")
    return Path(folder, work.file) if folder and Path(folder, work.file).exists() else None


def sample_rows(work: Workload, count: int) -> list[Json]:
    """The same rows every time, in random order."""
    path = data_path(work)
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as file:
        lines = [line.rstrip("\n") for line in file if line.strip()]
    random.Random(0).shuffle(lines)
    return [work.columns(json.loads(line) if ".jsonl" in path.suffixes else {"text": line}) for line in lines[:count]]


def encode_rows(work: Workload, rows: list[Json]) -> list[Json]:
    """As the arguments of a model of Transformers, without padding."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(work.model["from"], "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(work.length)

    def encode(row: Json) -> Json:
        text = tokenizer.encode(row["text"], row.get("text_pair"))
        if work.task == "classification":
            return {"input_ids": text.ids, "token_type_ids": text.type_ids, "labels": [row["label"]]}
        return {"input_ids": text.ids, "labels": tokenizer.encode(row["target"]).ids if "target" in row else text.ids}

    return [encode(row) for row in rows]


def padded_size(encoded: list[Json]) -> int:
    return max(len(row["input_ids"]) for row in encoded) + max(len(row["labels"]) for row in encoded)


def real_tokens(work: Workload, encoded: list[Json]) -> int:
    return sum(len(row["input_ids"]) + (len(row["labels"]) if work.task == "seq2seq" else 0) for row in encoded)
