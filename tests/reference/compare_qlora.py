"""Holds 4-bit weights against bitsandbytes' on a real model, and passes a QLoRA run's results to PEFT and Transformers.

Spin's 4-bit weights are read from a merged adapter that adds nothing.
"""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path

import bitsandbytes
import peft
import torch
from compare_export import FIXTURES, agree, run_job
from family_cases import FAMILY_CASES, TASKS, run_family
from huggingface_hub import snapshot_download
from make_qlora_fixture import load_in_4bit
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

# A mean that differs in its last bit changes a weight by less than this share of its tensor's largest.
ROUNDING = 3e-7
# It also moves an absmax that lies halfway between two codes to the other one.
MOST_OTHER_ABSMAX = 1e-4


def merge(spinctl: Path, adapter: Path) -> Path:
    subprocess.run([spinctl, "export", adapter, adapter / "merged", "--merge"], check=True)
    return adapter / "merged"


def weights_agree(spinctl: Path, scratch: Path, base: str, double_quant: bool) -> bool:
    name = f"weights-{'double' if double_quant else 'single'}"
    (scratch / "row.txt").write_text("one short row\n" * 2)
    model = {"from": base, "load_in_4bit": True, "bnb_4bit_use_double_quant": double_quant}
    data = dict.fromkeys(("train", "validation"), str(scratch / "row.txt"))
    train = {"model": model, "lora": {"r": 1}, "data": data, "args": {"max_steps": 1, "learning_rate": 0}}
    run_job(spinctl, scratch, name, train)
    ours = load_file(merge(spinctl, scratch / "runs" / name) / "model.safetensors")

    blocks = other = 0
    for key, module in load_in_4bit(AutoModelForCausalLM, base, double_quant=double_quant).named_modules():
        if isinstance(module, bitsandbytes.nn.Linear4bit):
            theirs = bitsandbytes.functional.dequantize_4bit(module.weight.data, module.weight.quant_state)
            weight = ours[f"{key}.weight"] if module.source_cls is torch.nn.Linear else ours[f"{key}.weight"].T
            gaps = (weight - theirs).abs().reshape(-1, 64).amax(1)
            blocks += len(gaps)
            other += int((gaps > double_quant * ROUNDING * theirs.abs().max()).sum())
    print(f"{name}: {other} of {blocks} blocks differ from bitsandbytes'", flush=True)
    return blocks > 0 and other <= double_quant * MOST_OTHER_ABSMAX * blocks


def results_load(spinctl: Path, scratch: Path, family: str) -> bool:
    case, base, rows = FAMILY_CASES[family], FIXTURES / family / "model", FIXTURES / "validation.jsonl"
    train = {
        "task": case.task,
        "model": {"from": str(base), "load_in_4bit": True},
        "lora": {"target_modules": "all-linear"},
        "data": case.data | dict.fromkeys(("train", "validation"), str(rows)),
        "args": {"max_steps": 4, "learning_rate": 0.02},
    }
    ours = run_job(spinctl, scratch, family, train)
    records = [json.loads(line) for line in rows.read_text().splitlines()]
    model_class, folder = TASKS[case.task].model_class, scratch / "runs" / family
    loaded = {
        family: peft.PeftModel.from_pretrained(load_in_4bit(model_class, base), folder),
        f"{family}, merged": model_class.from_pretrained(merge(spinctl, folder)),
    }
    with torch.no_grad():
        results = [
            agree(name, ours, run_family(case, model.eval(), records)[0].item()) for name, model in loaded.items()
        ]
    return all(results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a causal model on the Hub")
    options = parser.parse_args()
    spinctl = options.build.resolve() / "bin/spinctl"
    base = snapshot_download(options.model, allow_patterns=["config.json", "tokenizer*.json", "model.safetensors"])
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        os.environ["SPIN_HOME"] = f"{scratch}/home"
        try:
            results = [results_load(spinctl, scratch, family) for family in FAMILY_CASES]
            results += [weights_agree(spinctl, scratch, base, double_quant) for double_quant in (False, True)]
        finally:
            subprocess.run([spinctl, "shutdown"], check=True)
    raise SystemExit(not all(results))


if __name__ == "__main__":
    main()
