"""SmolLM2-135M-Instruct with LoRA on HH-RLHF's pairs, beside TRL's DPOTrainer. Fails if a goal is missed."""

import argparse
import json
import re
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import spin_jobs
from chat import LEAN_ALLOCATOR, MODEL, WORK, Mode, compare_steps, conversation, shared_args, write_adapter
from rounds import peer
from spin_jobs import Json
from step_table import TUNED_ALLOCATOR
from workloads import data_path, has_native_bf16, sample_rows

SIDES = ("chosen", "rejected")
MEMORY_GOAL = 0.6
ONE_BY_ONE = {"per_device_train_batch_size": 1, "gradient_accumulation_steps": WORK.batch}
BEFOREHAND = {"precompute_ref_log_probs": True}
# TRL pads a batch, and has no `padding_free` for DPO, so single pairs are its best.
MODES = {
    "whole": Mode("Whole batches; TRL's reference runs in each step", {}, {}, TUNED_ALLOCATOR),
    "single": Mode("One pair at a time", ONE_BY_ONE, BEFOREHAND, TUNED_ALLOCATOR),
    "lean": Mode(
        "One pair at a time, checkpointing", ONE_BY_ONE | {"activation_checkpointing": True}, BEFOREHAND, LEAN_ALLOCATOR
    ),
}


def as_pair(record: Json) -> Json:
    return {side: conversation({"chosen": record[side]})["messages"] for side in SIDES}


def write_pairs(folder: Path, steps: int) -> None:
    """The batch with the longest pair is the warm-up, so that short runs too reach the peak of memory."""
    rows = [json.dumps(row) + "\n" for row in sample_rows(replace(WORK, columns=as_pair), steps * WORK.batch)]
    batches = [rows[at : at + WORK.batch] for at in range(0, len(rows), WORK.batch)]
    batches.insert(0, batches.pop(max(range(steps), key=lambda step: max(map(len, batches[step])))))
    (folder / "pairs.jsonl").write_text("".join(row for batch in batches for row in batch))


def run_spin(folder: Path, precision: str, steps: int, mode: Mode) -> Json:
    """The job is endless, so that its rank is still there to be measured."""
    train = {
        "task": "dpo",
        "model": {"from": MODEL, "adapter": str(folder / "adapter")},
        "data": {"train": str(folder / "pairs.jsonl"), "max_length": WORK.length, "shuffle": False},
        "args": shared_args(precision) | mode.args | {"max_steps": 10**6},
    }
    with spin_jobs.job(1, spin_jobs.TINY, {}) as run:
        run.edit({}, train)
        plan = json.loads(run.spinctl("plan", "job.yaml", "--show", str(steps * WORK.batch), "-o", "json"))
        run.spinctl("apply", "job.yaml")
        run.step_seconds(steps)
        peak = spin_jobs.peak_mib(run.status()["ranks"][0]["pid"])
        records = json.loads(run.spinctl("metrics", "job", "-o", "json"))[:steps]
        reference = re.findall(r"reference: \S+ pairs, (\S+) s", run.spinctl("logs", "job"))[-1]
    return {
        "records": records,
        "ends": [record["time"] for record in records],
        "reference_seconds": float(reference),
        "peak_rss_mib": peak,
        "planned_mib": plan["memory_per_rank_bytes"] / 2**20,
        "texts": [example["ids"] for example in plan["examples"]],
    }


def run_trl(folder: Path, precision: str, steps: int, mode: Mode) -> Json:
    args = shared_args(precision) | {"max_steps": steps, "max_length": WORK.length} | mode.args | mode.trl_args
    weights = "bfloat16" if precision == "bf16" else "float32"
    job = {"folder": str(folder), "model": MODEL, "weights": weights, "args": args, "sides": SIDES}
    run = peer("trl_dpo.py", json.dumps(job), env=mode.trl_env | {"HF_HUB_DISABLE_PROGRESS_BARS": "1"})
    return run | {"texts": [ids[: WORK.length] for ids in run["texts"]]}


def tokens_per_second(run: Json) -> float:
    """Of one epoch, in which a token costs its share of the reference's pass, and of the steps after the first.

    Both texts of a pair count in full, and padding does not.
    """
    lengths = [len(ids) for ids in run["texts"]]
    training = (run["ends"][-1] - run["ends"][0]) / sum(lengths[len(SIDES) * WORK.batch :])
    return 1 / (training + run["reference_seconds"] / sum(lengths))


def compare_costs(runs: dict[str, list[Json]]) -> tuple[float, float]:
    """Returns the ratios of speed and of memory, each between Spin's best mode and TRL's best."""
    print("\n| Settings | Spin: tokens/s, peak MiB (`plan`) | TRL | Speed, memory |\n|---|---|---|---|")
    speeds = [[tokens_per_second(run) for run in pair] for pair in runs.values()]
    peaks = [[run["peak_rss_mib"] for run in pair] for pair in runs.values()]
    for (title, (ours, _)), speed, peak in zip(runs.items(), speeds, peaks, strict=True):
        print(
            f"| {title} | {speed[0]:.0f}, {peak[0]:.0f} ({ours['planned_mib']:.0f}) | {speed[1]:.0f}, {peak[1]:.0f}"
            f" | {speed[0] / speed[1]:.2f}x, {peak[0] / peak[1]:.2f}x |"
        )
    fastest = [max(side) for side in zip(*speeds, strict=True)]
    smallest = [min(side) for side in zip(*peaks, strict=True)]
    return fastest[0] / fastest[1], smallest[0] / smallest[1]


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--precision", choices=("fp32", "bf16"), default="bf16" if has_native_bf16() else "fp32")
    parser.add_argument("--timed-steps", type=int, default=3, help="after one of warm-up")
    parser.add_argument("--modes", choices=MODES, nargs="+", default=list(MODES))
    args = parser.parse_args()
    if args.timed_steps < 1:
        parser.error("--timed-steps must be at least 1")
    if not data_path(WORK):
        parser.error(f"$SPIN_DATA has no {WORK.file}")
    return args


def main() -> None:
    args = parse_args()
    steps = 1 + args.timed_steps
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_pairs(folder, steps)
        write_adapter(folder)
        runs = {
            MODES[mode].title: [run(folder, args.precision, steps, MODES[mode]) for run in (run_spin, run_trl)]
            for mode in args.modes
        }

    ours, theirs = next(iter(runs.values()))
    loss, norm = compare_steps(ours, theirs)
    print(f"\nThe losses are within {loss:.1e}, and the gradients' norms within {norm:.1e}.")
    (speed, memory), speed_goal = compare_costs(runs), 2 if args.precision == "bf16" else 1.5
    goals = {
        f"The same tokens in {steps * WORK.batch} pairs": ours["texts"] == theirs["texts"],
        f"Spin's fastest mode has {speed:.2f} times the speed of TRL's (goal {speed_goal})": speed >= speed_goal,
        f"Spin's smallest mode has {memory:.2f} of the memory of TRL's (goal {MEMORY_GOAL})": memory <= MEMORY_GOAL,
    }
    print("", *(f"{'met' if is_met else 'MISSED':6}  {goal}" for goal, is_met in goals.items()), sep="\n")
    sys.exit(not all(goals.values()))


if __name__ == "__main__":
    main()
