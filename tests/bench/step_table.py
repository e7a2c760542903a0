"""A training step of each workload, beside PyTorch at its best."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import spin_jobs
from rounds import medians, peer, torchrun
from spin_jobs import Json
from workloads import (
    WORKLOADS,
    Workload,
    data_path,
    encode_rows,
    has_native_bf16,
    padded_size,
    real_tokens,
    sample_rows,
    shrunk,
)

# Without these glibc hands PyTorch's buffers back to the kernel at every step.
TUNED_ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "17179869184"}
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "spin-bench")
EMULATED = (
    "\n(*) This processor has no bf16 instructions. The row mostly times PyTorch's emulation of them, which is slower"
    " than its fp32, so the ratio says little about the goal."
)


def add_options(group: argparse._ArgumentGroup) -> None:
    group.add_argument("--row", choices=WORKLOADS, action="append", help="may be repeated; all by default")
    group.add_argument("--precision", choices=["bf16", "fp32"], help="instead of each row's own")
    group.add_argument("--eager", action="store_true", help="leave out torch.compile, which may be the faster")
    group.add_argument("--by-block", action="store_true", help="compile a block once, not the whole model")
    group.add_argument("--quick", action="store_true", help="one round of a few steps, for a slow machine")
    group.add_argument("--compile-only", action="store_true", help="fill torch.compile's cache, and measure nothing")
    group.add_argument("--tiny", action="store_true", help="shrink the models, only to see that the rows run")


def compiler_cache(work: Workload) -> Json:
    """Compiled code holds for one instruction set and number of threads. Sharing a cache across them crashes it."""
    variant = [*([f"{work.ranks}-ranks"] if work.ranks > 1 else []), *(["avx2"] if work.env else [])]
    return {"TORCHINDUCTOR_CACHE_DIR": str(CACHE.joinpath(*variant))}


class Contest:
    """One workload's inputs, in `folder`. Both sides take the same rows in the same order."""

    def __init__(self, work: Workload, steps: int, folder: Path) -> None:
        self.work, self.steps, self.folder = work, steps, folder
        size, count = work.batch * work.ranks, 1 + steps
        self.tokens = [size * work.length] * count
        self.data: Json | None = None
        description = {"model": work.model, "task": work.task, "lora": work.lora}
        description["dtype"] = "bfloat16" if work.rounded_base and work.precision == "bf16" else "float32"
        if work.file:
            rows = sample_rows(work, size * count)
            encoded = encode_rows(work, rows)
            starts = list(range(0, size * count, size))
            # The largest batch is the warm-up, so that no timed step waits for memory to grow.
            starts.sort(key=lambda at: -padded_size(encoded[at : at + size]))
            rows = [row for at in starts for row in rows[at : at + size]]
            description["batches"] = [encoded[at : at + size] for at in starts]
            self.tokens = [real_tokens(work, batch) for batch in description["batches"]]
            (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
            self.data = {"train": str(folder / "rows.jsonl"), "max_length": work.length, "shuffle": False}
            self.data |= {column: column for column in rows[0]}
        (folder / "workload.json").write_text(json.dumps(description))

    def rate(self, run: Json) -> Json:
        rates = (tokens / seconds for tokens, seconds in zip(self.tokens[1:], run["steps"], strict=True))
        return run | {"tokens_per_second": statistics.median(rates)}

    def spin(self, stage: int) -> Json:
        work = self.work
        args = {"max_steps": 10**6, "logging_steps": 1, "save_strategy": "no", "bf16": work.precision == "bf16"}
        train = {
            "task": work.task,
            "model": work.model,
            "args": args | {"per_device_train_batch_size": work.batch},
            "data": self.data,
            "lora": work.lora,
            "deepspeed": {"zero_optimization": {"stage": stage}} if stage else None,
        }
        sections = {name: section for name, section in train.items() if section}
        config, tokens = {"n_positions": work.length}, sum(self.tokens) if self.data else None
        return self.rate(spin_jobs.timed_steps(work.ranks, config, sections, work.env, self.steps, tokens))

    def run_pytorch(self, *words: str) -> Json:
        work = self.work
        threads = max(1, len(os.sched_getaffinity(0)) // work.ranks)
        env = TUNED_ALLOCATOR | compiler_cache(work) | {"HF_HUB_DISABLE_PROGRESS_BARS": "1"} | work.env
        return peer(
            "torch_step.py",
            f"--workload={self.folder / 'workload.json'}",
            f"--precision={work.precision}",
            f"--batch={work.batch}",
            f"--length={work.length}",
            f"--steps={self.steps}",
            *(["--shard"] if work.sharded else []),
            *words,
            # Alone, PyTorch chooses its own number of threads; torchrun would give each rank one.
            env=env | ({"OMP_NUM_THREADS": str(threads)} if work.ranks > 1 else {}),
            launcher=torchrun(work.ranks) if work.ranks > 1 else (),
        )

    def pytorch(self) -> Json:
        return self.rate(self.run_pytorch())

    def compiled(self, words: list[str]) -> Json:
        try:
            return self.rate(self.run_pytorch(*words))
        except subprocess.CalledProcessError:
            return {}

    def contenders(self, compiling: list[str] | None) -> dict[str, Callable[[], Json]]:
        return {
            "Spin": partial(self.spin, 3 if self.work.sharded else 0),
            **({"Spin, stage 0": partial(self.spin, 0)} if self.work.sharded else {}),
            "PyTorch": self.pytorch,
            **({"PyTorch, compiled": partial(self.compiled, compiling)} if compiling else {}),
        }


def cells(work: Workload, results: dict[str, Json]) -> list[str]:
    """Spin is held against the faster of PyTorch's modes for speed, and against the smaller for memory."""
    ours, *peers = shown = [results.get(name) for name in ("Spin", "PyTorch", "PyTorch, compiled")]
    speed = ours["tokens_per_second"] / max(theirs["tokens_per_second"] for theirs in peers if theirs)
    memory = ours["peak_rss_mib"] / min(theirs["peak_rss_mib"] for theirs in peers if theirs)
    speed_cell = f"{speed:.2f}x ({work.speed_goal}x)"
    if work.sharded:
        speed_cell += f"; a step takes {results['Spin, stage 0']['tokens_per_second'] / ours['tokens_per_second']:.2f}"
        speed_cell += " of stage 0's (1.25)"
    return [
        *(
            f"{run['tokens_per_second']:.0f}, {run['peak_rss_mib']:.0f}"
            if run
            else "not run"
            if run is None
            else "failed"
            for run in shown
        ),
        speed_cell,
        f"{memory:.2f}x" + (f" ({work.memory_goal}x)" if work.memory_goal else ""),
    ]


def settled(work: Workload, options: argparse.Namespace) -> Workload:
    work = replace(work, precision=options.precision or work.precision or ("bf16" if has_native_bf16() else "fp32"))
    return shrunk(work) if options.tiny else work


def is_emulated(work: Workload) -> bool:
    return work.precision == "bf16" and not has_native_bf16()


def measure(work: Workload, rounds: int, steps: int, options: argparse.Namespace) -> list[str]:
    if work.file and not data_path(work):
        return [f"skipped: $SPIN_DATA has no {work.file}", *[""] * 4]
    if options.quick:
        rounds, steps = 1, work.quick_steps
    compiling = ["--compile", *(["--by-block"] if options.by_block else [])]
    with tempfile.TemporaryDirectory() as folder:
        contest = Contest(work, steps, Path(folder))
        if options.compile_only:
            contest.run_pytorch(*compiling, "--steps=0")
            return ["compiled", *[""] * 4]
        return cells(work, medians(contest.contenders(None if options.eager else compiling), rounds))


def compare(rounds: int, steps: int, options: argparse.Namespace) -> None:
    rows = {name: settled(WORKLOADS[name], options) for name in options.row or WORKLOADS}
    compiled = "Compiled by block" if options.by_block else "Compiled"
    print(f"\n| Row | Work | Spin: tokens/s, peak MiB | PyTorch | {compiled} | Speed (goal) | Memory (goal) |")
    print("|---|---|---|---|---|---|---|", flush=True)
    for name, work in rows.items():
        title, began = f"{work.title}, {work.precision}" + (" (*)" if is_emulated(work) else ""), time.monotonic()
        print("|", " | ".join([f"`{name}`", title, *measure(work, rounds, steps, options)]), "|", flush=True)
        print(f"{name} took {time.monotonic() - began:.0f} s", file=sys.stderr)
    if any(map(is_emulated, rows.values())):
        print(EMULATED)
