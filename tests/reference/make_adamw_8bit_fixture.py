#!/usr/bin/env python3
"""Write adamw-8bit.json: how the Trainer's 8-bit optimizers train the two GPT-2 fixtures.

Usage: make_adamw_8bit_fixture.py FOLDER

FOLDER has what make_fixtures.py wrote. Needs torch, transformers, bitsandbytes and torchao.

On a CPU, bitsandbytes rounds an fp32 moment through a table of evenly spaced values, which lacks the smallest
codes. Its CUDA kernels and its PyTorch code take the nearest code, and so does its CPU back end for a moment in fp64.
That way is recorded, and its distance from the other is printed.

torchao computes 1 - beta2 ** step in fp32, which is off by 1e-5 and more, so it is given the step in fp64.
"""

import json
import sys
import tempfile
from contextlib import nullcontext
from importlib.metadata import version
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
import transformers
from bitsandbytes.backends.cpu import ops
from make_fixtures import CASES, DEFAULT_ARGS, MADE_WITH, Recipe, make_model, resized, train
from safetensors.torch import load_file
from torchao.optim import adam
from transformers import Trainer, TrainingArguments

# With these the token embeddings are whole blocks, which torchao asks of a tensor.
WHOLE_BLOCKS_VOCABULARY = 264


def load(name: str, folder: Path, vocabulary: int | None) -> Any:
    config = CASES[name].config
    model = make_model(config)
    for path in (folder / "model").glob("*.safetensors"):
        for key, value in load_file(path).items():
            if not key.endswith(".attn.bias"):
                own = model.state_dict()
                own.get(key, own.get(f"transformer.{key}")).copy_(value)
    if CASES[name].foreign:
        return resized(model, config)
    if vocabulary:
        table = model.transformer.wte.weight.detach().clone()
        model.resize_token_embeddings(vocabulary, mean_resizing=False).weight.data[len(table) :] = table.mean(0)
    return model


def follow(fixtures: Path, name: str, optim: str, by_table: bool = False, vocabulary: int | None = None) -> Any:
    folder, args = fixtures / name, DEFAULT_ARGS | CASES[name].args
    model = load(name, folder, vocabulary)
    rows, validation = ((folder / f"{part}.txt").read_text().splitlines() for part in ("train", "validation"))
    quantize = ops._quant_blockwise_fp32_direct
    nearest = patch.object(ops, quantize.__name__, lambda moment, *rest: quantize(moment.double(), *rest))
    update = adam.single_param_adam
    exact_step = patch.object(adam, update.__name__, lambda p, g, step, *rest: update(p, g, step.double(), *rest))

    with tempfile.TemporaryDirectory() as scratch, exact_step, nullcontext() if by_table else nearest:
        trainer = Trainer(model, TrainingArguments(scratch, optim=optim, use_cpu=True, **args))
        recipe = Recipe(optimizer=lambda *_, **__: trainer.create_optimizer())
        result = train(model, args, rows, validation, recipe)
    return {key: result[key] for key in ("loss", "grad_norm")}


def main() -> None:
    if len(sys.argv) != 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    fixtures = Path(sys.argv[1])
    torch.set_num_threads(1)
    torch.compiler.set_stance("force_eager")
    transformers.logging.set_verbosity_error()
    runs: dict[str, Any] = {
        "made_with": f"{MADE_WITH}, bitsandbytes {version('bitsandbytes')}, torchao {version('torchao')}",
        **{f"{name}/nearest": follow(fixtures, name, "adamw_8bit") for name in CASES},
        "gpt2/torchao": follow(fixtures, "gpt2", "adamw_torch_8bit", vocabulary=WHOLE_BLOCKS_VOCABULARY),
    }
    for name in CASES:
        for key, values in follow(fixtures, name, "adamw_8bit", by_table=True).items():
            worst = max(
                abs(value / other - 1) for value, other in zip(values, runs[f"{name}/nearest"][key], strict=True)
            )
            print(f"{name}: rounding by table changes {key} by up to {worst:.1e}")
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in runs.items()]
    (fixtures / "adamw-8bit.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
