"""Trains a small Llama from scratch on the bytes of WikiText-2, once with each optimizer, and compares the results.

Bytes keep the embeddings small, so nearly all weights have 8-bit moments. SPIN_DATA names the folder with
wiki.valid.raw, which is trained on, and wiki.test.raw.
"""

import argparse
import json
import os
import statistics
import sys
from itertools import pairwise
from pathlib import Path

from spin_jobs import Json, job

TOKENS = 128
HEAD_WIDTH = 32
LIMIT = 0.01


def train(optim: str, options: argparse.Namespace, data: Path) -> Json:
    config = {
        "model_type": "llama",
        "hidden_size": options.width,
        "intermediate_size": 3 * options.width,
        "num_hidden_layers": options.layers,
        "num_attention_heads": options.width // HEAD_WIDTH,
        "max_position_embeddings": TOKENS,
    }
    args = {
        "optim": optim,
        "max_steps": options.steps,
        "per_device_train_batch_size": options.batch,
        "learning_rate": 2e-3,
        "lr_scheduler_type": "cosine",
        "warmup_steps": 0.05,
        "weight_decay": 0.1,
        "bf16": options.precision == "bf16",
        "seed": options.seed,
        "logging_steps": 1,
        "save_strategy": "no",
    }
    with job(1, {"n_positions": TOKENS}, {}) as run:
        lines = (data / "wiki.test.raw").read_text().splitlines(keepends=True)
        (run.folder / "validation.txt").write_text("".join(lines[: options.validation_lines]))
        rows = {"train": str(data / "wiki.valid.raw"), "validation": "validation.txt"}
        rows |= {"packing": True, "max_length": TOKENS}
        run.edit({}, {"model": {"config": config}, "data": rows, "args": args})
        plan = run.check_tokens(None)
        run.spinctl("apply", "job.yaml")
        run.spinctl("wait", "job")
        records = [json.loads(line) for line in (run.folder / "runs/job/metrics.jsonl").read_text().splitlines()]

    ends = [record["time"] for record in records if "loss" in record]
    return {
        "eval_loss": next(record["eval_loss"] for record in records if "eval_loss" in record),
        "step_seconds": statistics.median(end - start for start, end in pairwise(ends)),
        **{key: plan[key] for key in ("parameters", "checkpoint_bytes")},
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1500)
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--width", type=int, default=128)
    parser.add_argument("--layers", type=int, default=4)
    parser.add_argument("--validation-lines", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=42)
    parser.add_argument("--precision", choices=["bf16", "fp32"], default="bf16")
    parser.add_argument("--optim", choices=["adamw_8bit", "adamw_torch_8bit"], default="adamw_8bit")
    options = parser.parse_args()
    data = Path(os.environ.get("SPIN_DATA") or sys.exit("SPIN_DATA must name the folder with WikiText-2")).resolve()

    fp32, in_8_bits = (train(optim, options, data) for optim in ("adamw_torch", options.optim))
    ratios = {key: in_8_bits[key] / fp32[key] for key in ("eval_loss", "step_seconds", "checkpoint_bytes")}
    print(json.dumps({"adamw_torch": fp32, options.optim: in_8_bits, "ratios": ratios}, indent=2))
    return not abs(ratios["eval_loss"] - 1) <= LIMIT


if __name__ == "__main__":
    sys.exit(main())
