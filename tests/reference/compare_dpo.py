#!/usr/bin/env python3
"""Holds DPO against HH-RLHF, which SPIN_DATA must have as hh-rlhf-test.jsonl.gz.

`tokens` compares the pairs of `spinctl plan --show` with those that TRL's DPOTrainer prepares, in each layout.
`learning` trains SmolLM2 on the shortest pairs, and fails unless its rewards rank held-out ones better than chance.
"""

import argparse
import gzip
import json
import logging
import math
import os
import random
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

Json = dict[str, Any]
Example = tuple[list[int], list[bool]]

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SIDES = ("chosen", "rejected")
ASSISTANT = "\n\nAssistant:"


def read_pairs() -> list[Json]:
    with gzip.open(Path(os.environ["SPIN_DATA"]) / "hh-rlhf-test.jsonl.gz", "rt") as rows:
        return [json.loads(row) for row in rows]


def as_conversations(pair: Json) -> Json:
    def turns(text: str) -> list[Json]:
        parts = re.split(r"\n\n(Human|Assistant): ?", text)[1:]
        return [
            {"role": "user" if speaker == "Human" else "assistant", "content": content}
            for speaker, content in zip(parts[::2], parts[1::2], strict=True)
        ]

    return {side: turns(pair[side]) for side in SIDES}


def with_prompt_as_turns(pair: Json) -> Json:
    whole = as_conversations(pair)
    return {"prompt": whole["chosen"][:-1], **{side: whole[side][-1:] for side in SIDES}}


def with_prompt_as_text(pair: Json) -> Json:
    end = os.path.commonprefix([pair[side] for side in SIDES]).rindex(ASSISTANT) + len(ASSISTANT)
    return {"prompt": pair["chosen"][:end], **{side: pair[side][end:] for side in SIDES}}


LAYOUTS: dict[str, tuple[Callable[[Json], Json], int | None]] = {
    "whole texts": (lambda pair: pair, None),
    "whole texts, cut at 128 tokens": (lambda pair: pair, 128),
    "a prompt as text": (with_prompt_as_text, None),
    "whole conversations": (as_conversations, None),
    "a prompt as turns, cut at 128 tokens": (with_prompt_as_turns, 128),
}


def write_job(folder: Path, sets: dict[str, list[Json]], data: Json, args: Json) -> Path:
    for name, records in sets.items():
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    lora = {"r": 16, "lora_alpha": 32, "target_modules": "all-linear"}
    data = {name: f"{name}.jsonl" for name in sets} | data
    train = {"task": "dpo", "model": {"from": MODEL}, "lora": lora, "data": data, "args": args}
    spec = {"output_dir": "out", "train": train}
    path = folder / "job.yaml"
    path.write_text(json.dumps({"apiVersion": "spin/v1", "kind": "SyncSet", "metadata": {"name": "job"}, "spec": spec}))
    return path


def our_examples(programs: Path, folder: Path, records: list[Json], max_length: int | None) -> list[Example]:
    job = write_job(folder, {"train": records}, {"max_length": max_length}, {})
    command = [programs / "spinctl", "plan", job, "--show", str(len(records)), "-o", "json"]
    plan = subprocess.check_output(command, env={**os.environ, "SPIN_HOME": str(folder / "home")})
    return [(example["ids"], example["scored"]) for example in json.loads(plan)["examples"]]


def their_examples(folder: Path, records: list[Json], max_length: int | None) -> list[Example]:
    """The model plays no part in preparing rows, so it is a tiny one."""
    import datasets
    from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast
    from trl import DPOConfig, DPOTrainer

    datasets.disable_progress_bars()
    logging.disable(logging.WARNING)
    tokenizer = PreTrainedTokenizerFast.from_pretrained(MODEL)
    shape = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    model, reference = (LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), **shape)) for _ in range(2))
    config = DPOConfig(str(folder), use_cpu=True, bf16=False, max_length=max_length)
    rows = datasets.Dataset.from_list(records)
    trainer = DPOTrainer(model, reference, config, train_dataset=rows, processing_class=tokenizer)
    batches = [trainer.data_collator([row]) for row in trainer.train_dataset]
    return [
        (ids[is_real.bool()].tolist(), is_scored[is_real.bool()].bool().tolist())
        for batch in batches
        for ids, is_real, is_scored in zip(
            batch["input_ids"], batch["attention_mask"], batch["completion_mask"], strict=True
        )
    ]


def compare_tokens(programs: Path, folder: Path, args: argparse.Namespace) -> bool:
    agree = True
    for name, (layout, max_length) in LAYOUTS.items():
        records = [layout(pair) for pair in read_pairs()[: args.pairs]]
        ours, theirs = our_examples(programs, folder, records, max_length), their_examples(folder, records, max_length)
        different = sum(one != other for one, other in zip(ours, theirs, strict=False))
        print(f"{name}: {len(ours) // 2} pairs; TRL has {len(theirs) // 2}; {different} texts differ")
        agree &= len(ours) == len(theirs) > 0 and not different
    return agree


def check_learning(programs: Path, folder: Path, args: argparse.Namespace) -> bool:
    """A third of the pairs are held out. Before training all rewards are 0, so the mark to beat is chance."""
    pairs = sorted(map(with_prompt_as_text, read_pairs()), key=lambda pair: len("".join(pair.values())))
    pairs = pairs[: args.pairs or 900]
    random.Random(0).shuffle(pairs)
    sets = {"validation": pairs[: len(pairs) // 3], "train": pairs[len(pairs) // 3 :]}
    settings = {"num_train_epochs": 1, "learning_rate": args.learning_rate, "warmup_ratio": 0.1, "bf16": args.bf16}
    subprocess.run([programs / "spin-train", write_job(folder, sets, {}, settings)], check=True)
    records = [json.loads(line) for line in (folder / "out/metrics.jsonl").read_text().splitlines()]
    last = [record for record in records if "eval_loss" in record][-1]
    accuracy = last["eval_rewards/accuracies"]
    error = math.sqrt(accuracy * (1 - accuracy) / last["eval_rows"])
    print(
        f"After {len(sets['train'])} pairs, on {last['eval_rows']} others: reward accuracy {accuracy:.3f} with a"
        f" standard error of {error:.3f} (chance is 0.5); loss {last['eval_loss']:.4f} (at the start {math.log(2):.4f})"
    )
    return accuracy - 2 * error > 0.5


def main() -> None:
    checks = {"tokens": compare_tokens, "learning": check_learning}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("build", type=Path)
    parser.add_argument("check", choices=checks)
    parser.add_argument("--pairs", type=int, help="how many to take; `tokens` takes all, and `learning` 900")
    parser.add_argument("--learning-rate", type=float, default=3e-4)
    parser.add_argument("--bf16", action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not checks[args.check](args.build.resolve() / "bin", Path(folder), args))


if __name__ == "__main__":
    main()
