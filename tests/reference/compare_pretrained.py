"""Fine-tunes real pretrained models through spinctl and in PyTorch, and compares their losses and what they generate.

Both sides take the same rows in the same order from the same start. The reference's figures are kept in RESULTS and
used again while the case is unchanged; Spin's side always runs. All cases take about half an hour on one core.
"""

import argparse
import dataclasses
import hashlib
import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import pretrained_torch
from pretrained_cases import CASES, MAX_LENGTH, NEW_TOKENS, QUICK_STEPS, Case

START_TOLERANCE = 1e-3
START_TOLERANCE_8BIT = 2e-2
# Of the fall in validation loss, as a share of the reference's.
GAIN_TOLERANCE = 0.1
# The reference's loss must fall by this share, or there is nothing to compare.
CLEAR_GAIN = 0.05
PROBABILITY_TOLERANCE = 1e-4


def reference(case: Case, data: Path, folder: Path) -> dict[str, Any]:
    settings = [dataclasses.asdict(case) | {"read": None}, case.read and case.rows(data), MAX_LENGTH, NEW_TOKENS]
    key = hashlib.sha256(json.dumps(settings).encode()).hexdigest()
    kept = folder / "reference.json"
    if not kept.exists() or json.loads(kept.read_text())["key"] != key:
        folder.mkdir(parents=True, exist_ok=True)
        kept.write_text(json.dumps({"key": key, **pretrained_torch.run(case, data, folder / "start")}))
    return json.loads(kept.read_text())


def first_weights(case: Case, folder: Path) -> str:
    return str(folder / "start") if case.needs_head else case.model


def spec(case: Case, data: Path, folder: Path, scratch: Path) -> dict[str, Any]:
    files = {split: scratch / f"{split}.jsonl" for split in ("train", "validation")}
    for path, rows in zip(files.values(), case.rows(data), strict=True):
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    train = {
        "task": case.task,
        "model": {"from": first_weights(case, folder), "config": case.config},
        "data": {split: str(path) for split, path in files.items()}
        | {**case.columns, "max_length": MAX_LENGTH, "shuffle": False},
        "args": {
            "max_steps": case.steps,
            "per_device_train_batch_size": case.batch,
            "learning_rate": case.learning_rate,
            "warmup_steps": case.warmup_steps,
            "eval_on_start": True,
            "logging_steps": 1,
            "save_strategy": "no",
        },
    }
    if case.lora:
        train["model"] |= {"load_in_8bit": True, "adapter": str(folder / "start")}
        train["lora"] = case.lora
    body = {"resources": {"gpus": 0}, "output_dir": str(scratch / "model"), "train": train}
    return {"apiVersion": "spin/v1", "kind": "SyncSet", "metadata": {"name": "tune"}, "spec": body}


def train(spinctl: Path, job: dict[str, Any], scratch: Path) -> dict[str, Any]:
    os.environ["SPIN_HOME"] = str(scratch / "home")
    try:
        command = [spinctl, "apply", "--wait", "-"]
        subprocess.run(command, input=json.dumps(job), text=True, cwd=scratch, check=True, stdout=subprocess.DEVNULL)
        metrics = json.loads(subprocess.check_output([spinctl, "metrics", "tune", "-o", "json"]))
    finally:
        subprocess.run([spinctl, "shutdown"], check=True, stdout=subprocess.DEVNULL)
    before, after = ({"loss": m["eval_loss"], "accuracy": m["eval_accuracy"]} for m in metrics if "eval_loss" in m)
    return {"before": before, "after": after, "losses": [m["loss"] for m in metrics if "loss" in m]}


def answers(spinctl: Path, case: Case, model: str | Path) -> list[dict[str, Any]]:
    results = []
    for text, *pair in case.prompts:
        command = [spinctl, "generate", model, "--threads", "1", "-o", "json", "--prompt", text]
        if case.task != "classification":
            command += ["--greedy", "--max-new-tokens", str(NEW_TOKENS)]
        results.append(json.loads(subprocess.check_output(command + (["--text-pair", *pair] if pair else []))))
    return results


def check(passed: bool, sentence: str) -> bool:
    print(f"  {'ok  ' if passed else 'FAIL'}  {sentence}", flush=True)
    return passed


def count_equal(ours: list[dict[str, Any]], theirs: list[dict[str, Any]]) -> int:
    keys = ("prompt_ids", "ids", "text", "label")
    return sum(all(a.get(key) == b.get(key) for key in keys) for a, b in zip(ours, theirs, strict=True))


def check_answers(when: str, ours: list[dict[str, Any]], theirs: list[dict[str, Any]]) -> bool:
    equal = count_equal(ours, theirs)
    gaps = [
        abs(a["probabilities"][label] - chance)
        for a, b in zip(ours, theirs, strict=True)
        for label, chance in b.get("probabilities", {}).items()
    ]
    detail = f"probabilities within {max(gaps):.1e}" if gaps else f"{sum(len(b['ids']) for b in theirs)} tokens"
    passed = equal == len(theirs) and max(gaps, default=0) < PROBABILITY_TOLERANCE
    return check(passed, f"{when}, {equal} of {len(theirs)} answers are the reference's; {detail}")


def check_training(case: Case, ours: dict[str, Any], theirs: dict[str, Any]) -> bool:
    for side, run in (("Spin", ours), ("reference", theirs)):
        before, after = run["before"], run["after"]
        print(
            f"        {side}: validation loss {before['loss']:.6f} to {after['loss']:.6f},"
            f" accuracy {before['accuracy']:.4f} to {after['accuracy']:.4f}"
        )
    drift = max(abs(a / b - 1) for a, b in zip(ours["losses"], theirs["losses"], strict=True))
    print(f"        the training losses of {case.steps} steps are within {drift:.1e}")
    start = abs(ours["before"]["loss"] / theirs["before"]["loss"] - 1)
    allowed = START_TOLERANCE_8BIT if case.lora else START_TOLERANCE
    our_gain, gain = (run["before"]["loss"] - run["after"]["loss"] for run in (ours, theirs))
    starts = check(start < allowed, f"the first validation losses differ by {start:.1e}; allowed {allowed:.0e}")
    if case.steps == QUICK_STEPS:
        return check(drift < allowed, "so few steps show no gain, but their losses agree as closely") and starts
    improves = gain > CLEAR_GAIN * theirs["before"]["loss"] and abs(our_gain / gain - 1) < GAIN_TOLERANCE
    return check(improves, f"the loss falls by {our_gain:.6f}, and the reference's by {gain:.6f}") and starts


def compare(spinctl: Path, case: Case, data: Path, folder: Path) -> bool:
    theirs = reference(case, data, folder)
    passed = check_answers("as pretrained", answers(spinctl, case, first_weights(case, folder)), theirs["answers"])
    if not case.read:
        return passed
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        passed &= check_training(case, train(spinctl, spec(case, data, folder, scratch), scratch), theirs)
        ours = answers(spinctl, case, scratch / "model")
        passed &= check_answers("on Spin's weights", ours, pretrained_torch.answers_of_folder(case, scratch / "model"))
    # Two trainings differ by rounding, or by 8 bits, which may turn a close choice: this is told, not required.
    print(f"        {count_equal(ours, theirs['trained_answers'])} are also those of the reference's own training")
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("results", type=Path, help="a folder for the reference's figures")
    parser.add_argument("--case", action="append", choices=CASES, help="run only these")
    parser.add_argument("--reference-only", action="store_true", help="record the reference, and compare nothing")
    parser.add_argument("--quick", action="store_true", help="check only the start and two steps, on few rows")
    args = parser.parse_args()
    data = os.environ.get("SPIN_DATA")
    passed, skipped = True, False
    for name in args.case or CASES:
        case, folder = CASES[name].quick() if args.quick else CASES[name], args.results.resolve() / name
        print(f"{name}: {case.model}", flush=True)
        if case.read and not data:
            print("  skipped: SPIN_DATA names no folder of data")
            skipped = True
        elif args.reference_only:
            reference(case, Path(data or ""), folder)
        else:
            passed &= compare(args.build.resolve() / "bin/spinctl", case, Path(data or ""), folder)
    raise SystemExit(1 if not passed else 77 if skipped else 0)


if __name__ == "__main__":
    main()
