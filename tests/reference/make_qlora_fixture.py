#!/usr/bin/env python3
"""Record bitsandbytes' NF4 codes, and how PEFT trains the families' adapters on a base in 4 bits.

Usage: make_qlora_fixture.py FOLDER

Reads FOLDER/families, which make_fixtures.py writes, and writes FOLDER/qlora.json.
Needs torch, transformers, peft and bitsandbytes.
"""

import hashlib
import json
import sys
from functools import partial
from pathlib import Path
from typing import Any

import bitsandbytes
import peft
import torch
import transformers
from family_cases import FAMILY_CASES, TASKS, run_family
from make_fixtures import DEFAULT_ARGS, MADE_WITH, RECIPES, train

# Rows that are not whole blocks, an odd number of elements, and more than a thread takes at once.
SHAPES = [(5, 37), (301, 1001)]
# A family, its precision, and whether the absmax are quantized too.
RUNS = [
    ("gpt2", "fp32", True),
    ("llama", "fp32", False),
    ("llama3", "fp32", True),
    ("llama3", "bf16", True),
    ("t5", "fp32", True),
    ("bert", "fp32", True),
]


def sample_matrix(rows: int, columns: int) -> torch.Tensor:
    """As in tests/unit/trainer/nf4.c: bell-shaped, with rows of other sizes, and every seventh all zeros."""
    state, sums = 1, []
    for _ in range(rows * columns):
        state = (state * 6364136223846793005 + 1442695040888963407) % 2**64
        sums.append((state >> 48) + (state >> 32) % 2**16 - 65535)
    return (torch.tensor(sums).view(rows, columns) * ((torch.arange(rows)[:, None] + 4) % 7)).float() / 2**21


def checksum(tensor: torch.Tensor) -> str:
    return hashlib.sha256(tensor.contiguous().numpy().tobytes()).hexdigest()


def record_codes(rows: int, columns: int) -> dict[str, Any]:
    quantize = partial(bitsandbytes.functional.quantize_4bit, sample_matrix(rows, columns), quant_type="nf4")
    (codes, plain), (_, double) = quantize(compress_statistics=False), quantize(compress_statistics=True)
    return {
        "rows": rows,
        "columns": columns,
        "codes": checksum(codes),
        "absmax": checksum(plain.absmax),
        "values": checksum(bitsandbytes.functional.dequantize_4bit(codes, plain)),
        "absmax_codes": checksum(double.absmax),
        "absmax_offset": double.offset.item(),
        "absmax_scales": double.state2.absmax.tolist(),
    }


def load_in_4bit(model_class: Any, folder: Path | str, precision: str = "fp32", double_quant: bool = True) -> Any:
    settings = transformers.BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=double_quant,
        bnb_4bit_compute_dtype=RECIPES[precision].autocast or torch.float32,
        # Transformers would quantize a head that has a bias, which PEFT then cannot train.
        llm_int8_skip_modules=["classifier"] if model_class is TASKS["classification"].model_class else None,
    )
    model = model_class.from_pretrained(folder, dtype=torch.float32, quantization_config=settings)
    for module in model.modules():
        # In evaluation mode it would otherwise repack the weights for a kernel that computes only in bf16.
        module.support_avx512bf16_for_cpu = False
    return model


def record_run(families: Path, family: str, precision: str, double_quant: bool) -> dict[str, Any]:
    rows, validation = (
        [json.loads(line) for line in (families / f"{name}.jsonl").read_text().splitlines()]
        for name in ("train", "validation")
    )
    case = FAMILY_CASES[family]
    base = load_in_4bit(TASKS[case.task].model_class, families / family / "model", precision, double_quant)
    model = peft.PeftModel.from_pretrained(base, families / family / "adapter", is_trainable=True).train()
    run = torch.autocast("cpu", RECIPES[precision].autocast, enabled=precision != "fp32")(partial(run_family, case))
    with torch.no_grad():
        start = run(model, validation)[0].item()
    result = train(model, DEFAULT_ARGS, rows, validation, RECIPES[precision], partial(run_family, case))
    del result["learning_rate"], result["eval_accuracy"]
    return {"family": family, "precision": precision, "double_quant": double_quant, "start": start} | result


def main() -> None:
    if len(sys.argv) != 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    folder = Path(sys.argv[1])
    fixture = {
        "made_with": f"{MADE_WITH}, peft {peft.__version__}, bitsandbytes {bitsandbytes.__version__}",
        "matrices": [record_codes(*shape) for shape in SHAPES],
        **{f"{run[0]}-{run[1]}": record_run(folder / "families", *run) for run in RUNS},
    }
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in fixture.items()]
    (folder / "qlora.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
