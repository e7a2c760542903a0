#!/usr/bin/env python3
"""Trains a tiny model of each published encoder's configuration on awkward pairs of texts, which are cut.

The rows must have the ids that AutoTokenizer gives, both for the published model and for the result. The result must
name the same special tokens, and Transformers must take its inputs and give the same validation loss.
"""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path

import torch
from compare_export import agree, run_job
from compare_tokenizer import AWKWARD, random_texts
from transformers import AutoModelForSequenceClassification, AutoTokenizer

MODELS = [
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "distilbert/distilbert-base-uncased",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",  # It has only a vocab.txt.
    "answerdotai/ModernBERT-base",
]
SIZES = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 1, "initializer_range": 0.2}
MAX_LENGTH = 49
MARKED = ["a <mask> b<pad>c</s> <s>", "a [MASK] b[PAD]c[SEP] [CLS]", "two  spaces,        eight |||EMAIL_ADDRESS|||"]
TEXTS = [f".{text}." for text in [*MARKED, *AWKWARD, *random_texts(300, 5)]]
PAIRS = (TEXTS, TEXTS[1:] + TEXTS[:1])
LABELS = [i % 2 for i in range(len(TEXTS))]


def agrees(spinctl: Path, scratch: Path, name: str, model: str) -> bool:
    data = {"train": "pairs.jsonl", "validation": "pairs.jsonl", "text": "a", "text_pair": "b", "label": "label"}
    train = {
        "task": "classification",
        "model": {"from": model, "init": "random", "config": SIZES},
        "data": data | {"max_length": MAX_LENGTH, "max_unknown": 1},
        "args": {"max_steps": 1, "save_strategy": "no"},
    }
    spec = {"apiVersion": "spin/v1", "kind": "SyncSet", "metadata": {"name": name}, "spec": {"train": train}}
    command = [spinctl, "plan", "-", "--show", str(len(TEXTS)), "-o", "json"]
    plan = json.loads(subprocess.check_output(command, input=json.dumps(spec), text=True, cwd=scratch))
    trained = [row["ids"] for row in plan["examples"]]
    loss, result = run_job(spinctl, scratch, name, train), scratch / "runs" / name
    published, saved = AutoTokenizer.from_pretrained(model), AutoTokenizer.from_pretrained(result)
    equal = [
        sum(a == b for a, b in zip(trained, one(*PAIRS, truncation=True, max_length=MAX_LENGTH).input_ids, strict=True))
        for one in (published, saved)
    ]
    print(f"{model}: of {len(TEXTS)} pairs, {equal[0]} have its ids, and {equal[1]} the result's", flush=True)
    assert published.special_tokens_map.items() <= saved.special_tokens_map.items(), saved.special_tokens_map
    inputs = saved(*PAIRS, truncation=True, max_length=MAX_LENGTH, padding=True, return_tensors="pt")
    with torch.inference_mode():
        theirs = AutoModelForSequenceClassification.from_pretrained(result)(**inputs, labels=torch.tensor(LABELS)).loss
    return agree(model, loss, theirs.item()) and equal == [len(TEXTS)] * 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("model", nargs="*", default=MODELS, help="ids on the Hub")
    args = parser.parse_args()
    spinctl = args.build.resolve() / "bin/spinctl"
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        rows = (json.dumps({"a": a, "b": b, "label": label}) for a, b, label in zip(*PAIRS, LABELS, strict=True))
        (scratch / "pairs.jsonl").write_text("\n".join(rows))
        os.environ["SPIN_HOME"] = f"{scratch}/home"
        try:
            results = [agrees(spinctl, scratch, f"job-{i}", model) for i, model in enumerate(args.model)]
        finally:
            subprocess.run([spinctl, "shutdown"], check=True)
    raise SystemExit(not all(results))


if __name__ == "__main__":
    main()
