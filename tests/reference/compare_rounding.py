#!/usr/bin/env python3
"""Measures how far 16-bit runs stray from the fp32 run, in the engine and in PyTorch, on many draws of the rows.

One run says little: its worst step is a matter of luck. This fails if the engine's error is on the whole more than half
as large again as PyTorch's.
"""

import argparse
import copy
import json
import random
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import torch
import transformers
from family_cases import FAMILY_CASES, TASKS, make_records, run_family
from make_fixtures import BATCH, DEFAULT_ARGS, RECIPES, TRAIN_ROWS, train
from peft import PeftModel

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures/families"
RUNS = ["llama/lora/bf16", "t5/fp16", "bert-old/fp16"]
WORST_RATIO = 1.5


def load(family: str, adapts: bool, attention: str) -> Any:
    model_class = TASKS[FAMILY_CASES[family].task].model_class
    model = model_class.from_pretrained(FIXTURES / family / "model", dtype=torch.float32, attn_implementation=attention)
    if adapts:
        model = PeftModel.from_pretrained(model, FIXTURES / family / "adapter", is_trainable=True)
    return model.train()


def norms_of_engine(build: Path, family: str, adapts: bool, precision: str, rows: list[Any]) -> torch.Tensor:
    case = FAMILY_CASES[family]
    args = DEFAULT_ARGS | {"per_device_train_batch_size": BATCH, "logging_steps": 1}
    job = {
        "task": case.task,
        "model": {"from": str(FIXTURES / family / "model")},
        "data": case.data | {"train": "train.jsonl", "shuffle": False},
        "args": args,
    }
    if adapts:
        job["lora"] = case.lora
        job["model"]["adapter"] = str(FIXTURES / family / "adapter")
    if precision == "fp16":
        job["deepspeed"] = {"fp16": {"enabled": True, "loss_scale": RECIPES[precision].loss_scale}}
    else:
        args[precision] = True
    spec = {"ranks": 1, "resources": {"cpus": 1}, "output_dir": "out", "train": job}
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        (scratch / "train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        (scratch / "job.json").write_text(
            json.dumps({"apiVersion": "spin/v1", "kind": "SyncSet", "metadata": {"name": "rounding"}, "spec": spec})
        )
        run = subprocess.run(
            [build / "bin/spin-agent", "train", scratch / "job.json"], capture_output=True, check=False
        )
        assert run.returncode == 0, run.stderr
        records = map(json.loads, (scratch / "out/metrics.jsonl").read_text().splitlines())
        return torch.tensor([record["grad_norm"] for record in records if "grad_norm" in record])


def compare(build: Path, name: str, draws: int) -> bool:
    family, *lora, precision = name.split("/")
    run = partial(run_family, FAMILY_CASES[family])
    fused, eager = (load(family, bool(lora), attention) for attention in ("sdpa", "eager"))
    errors: dict[str, list[torch.Tensor]] = {}

    def norms_of(model: Any, recipe: str, rows: list[Any]) -> torch.Tensor:
        return torch.tensor(
            train(copy.deepcopy(model), DEFAULT_ARGS, rows, rows[:1], RECIPES[recipe], run)["grad_norm"]
        )

    for seed in range(draws):  # the first is the fixtures' own
        rows = make_records(TRAIN_ROWS, random.Random(seed))
        exact, theirs = norms_of(fused, "fp32", rows), norms_of(fused, precision, rows)
        ours = norms_of_engine(build, family, bool(lora), precision, rows)
        for pair, (norms, reference) in {
            "Spin from fp32": (ours, exact),
            "PyTorch from fp32": (theirs, exact),
            "Spin from PyTorch": (ours, theirs),
            "PyTorch's eager attention from its fused": (norms_of(eager, precision, rows), theirs),
        }.items():
            errors.setdefault(pair, []).append((norms / reference - 1).abs())

    typical = {pair: geometric_mean(float(error.mean()) for error in each) for pair, each in errors.items()}
    print(f"{name}: the gradient norm's mean error, and the worst step of each draw")
    for pair, each in errors.items():
        print(f"  {pair:42}{typical[pair]:.1e}   " + " ".join(f"{error.max():.1e}" for error in each), flush=True)
    return typical["Spin from fp32"] <= WORST_RATIO * typical["PyTorch from fp32"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("runs", nargs="*", default=RUNS, metavar="FAMILY[/lora]/PRECISION")
    parser.add_argument("--draws", type=int, default=8)
    options = parser.parse_args()
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    worse = [name for name in options.runs if not compare(options.build.resolve(), name, options.draws)]
    if worse:
        sys.exit(f"the engine rounds worse than PyTorch in: {', '.join(worse)}")


if __name__ == "__main__":
    main()
