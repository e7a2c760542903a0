"""Spin's side of each benchmark, measured through spinctl as a user would."""

import json
import os
import random
import signal
import statistics
import string
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

Json = dict[str, Any]

GPT2 = {"model_type": "gpt2", "vocab_size": 50257, "n_positions": 128}
TINY = {"model_type": "gpt2", "n_positions": 64, "n_embd": 64, "n_layer": 2, "n_head": 2}
WARM_UP_STEPS = 2


class Job:
    """An endless job on full rows of random bytes, under a controller that is not yet running."""

    def __init__(self, folder: Path, ranks: int, config: Json, args: Json, deepspeed: Json | None) -> None:
        self.folder = folder
        rng = random.Random(0)
        rows = ("".join(rng.choices(string.ascii_letters, k=config["n_positions"])) for _ in range(1024))
        (folder / "rows.txt").write_text("\n".join(rows))
        train = {
            "model": {"config": config},
            "data": {"train": "rows.txt"},
            "args": {"max_steps": 10**6, "logging_steps": 1, **args},
            **({"deepspeed": deepspeed} if deepspeed else {}),
        }
        spec = {"ranks": ranks, "resources": {"gpus": 0}, "restart": {"grace_period": "0s"}, "train": train}
        if ranks > len(os.sched_getaffinity(0)):
            spec["resources"]["cpus"] = 1 / ranks
        document = {"apiVersion": "spin/v1", "kind": "SyncSet", "metadata": {"name": "job"}, "spec": spec}
        (folder / "job.yaml").write_text(json.dumps(document))

    def spinctl(self, *words: str) -> str:
        env = {**os.environ, "SPIN_HOME": str(self.folder / "home")}
        return subprocess.check_output(["spinctl", *words], cwd=self.folder, env=env, text=True)

    def edit(self, spec: Json, train: Json) -> None:
        document = json.loads((self.folder / "job.yaml").read_text())
        document["spec"] |= spec
        document["spec"]["train"] |= train
        (self.folder / "job.yaml").write_text(json.dumps(document))

    def check_tokens(self, tokens: int | None) -> Json:
        """Returns the plan."""
        plan = json.loads(self.spinctl("plan", "job.yaml", "-o", "json"))
        if tokens not in (None, plan["tokens"]):
            raise RuntimeError(f"Spin reads {plan['tokens']} tokens where PyTorch is given {tokens}")
        return plan

    def status(self) -> Json:
        return json.loads(self.spinctl("status", "job", "-o", "json"))

    def step_ends(self) -> list[float]:
        """Read from the file, so that watching takes nothing from the ranks."""
        path = self.folder / "runs/job/metrics.jsonl"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [json.loads(line)["time"] for line in lines]

    def wait_until(self, condition: Callable[[], bool], pause: float) -> None:
        deadline, asked = time.time() + 1800, time.time()
        while not condition():
            if time.time() > deadline:
                raise TimeoutError(self.status()["reason"])
            if time.time() > asked + 10:
                status, asked = self.status(), time.time()
                if status["phase"] == "Failed":
                    raise RuntimeError(status["reason"])
            time.sleep(pause)

    def step_seconds(self, steps: int) -> list[float]:
        """The durations of steps 2 to `steps`."""
        self.wait_until(lambda: len(self.step_ends()) >= steps, 0.5)
        return [end - start for start, end in pairwise(self.step_ends()[:steps])]


@contextmanager
def job(ranks: int, config: Json, args: Json, deepspeed: Json | None = None) -> Iterator[Job]:
    with tempfile.TemporaryDirectory() as folder:
        made = Job(Path(folder), ranks, config, args, deepspeed)
        try:
            yield made
        finally:
            made.spinctl("delete", "job")
            made.spinctl("shutdown")
            time.sleep(0.2)  # the agent is still removing its files


def peak_mib(pid: int) -> float:
    line = next(line for line in Path(f"/proc/{pid}/status").read_text().splitlines() if line.startswith("VmHWM"))
    return int(line.split()[1]) / 1024


def timed_steps(ranks: int, config: Json, train: Json, env: Json, steps: int, tokens: int | None) -> Json:
    """`train` replaces sections of the usual job. `tokens`, if given, is what its data must come to.

    All memory is laid out before the first step, so that one is warm-up enough.
    """
    with job(ranks, config, {}) as run:
        run.edit({"env": env}, train)
        plan = run.check_tokens(tokens)
        run.spinctl("apply", "job.yaml")
        seconds = run.step_seconds(1 + steps)
        peak = max(peak_mib(rank["pid"]) for rank in run.status()["ranks"])
        return {"steps": seconds, "peak_rss_mib": peak, "predicted_mib": plan["memory_per_rank_bytes"] / 2**20}


def gpu_steps(config: Json, lengths: list[list[int]], precision: str, warm_up_steps: int, timed_steps: int) -> Json:
    """Goes round batches with rows of these lengths. The last step of the warm-up is profiled, to standard error."""
    steps, rng = warm_up_steps + timed_steps, random.Random(0)
    rows = ["".join(rng.choices(string.ascii_letters, k=length)) for batch in lengths for length in batch]
    laps = steps // len(lengths) + 1
    args = {precision: True, "save_strategy": "no", "per_device_train_batch_size": len(lengths[0])}
    with job(1, GPT2, args) as run:
        (run.folder / "rows.txt").write_text("\n".join(rows * laps))
        data = {"train": "rows.txt", "shuffle": False, "max_length": max(map(max, lengths))}
        train = {"model": {"config": config}, "data": data}
        run.edit({"resources": {"gpus": 1}, "env": {"SPIN_PROFILE_STEP": str(warm_up_steps)}}, train)
        run.check_tokens(laps * sum(map(sum, lengths)))
        node = {"apiVersion": "spin/v1", "kind": "Node", "metadata": {"name": "here"}}
        (run.folder / "node.yaml").write_text(json.dumps(node | {"spec": {"resources": {"gpu_ids": [0]}}}))
        run.spinctl("apply", "node.yaml", "job.yaml")
        seconds = sum(run.step_seconds(steps)[warm_up_steps - 1 :])
        log = run.spinctl("logs", "job").splitlines()
    print(*(line for line in log if line.startswith("profile:")), sep="\n", file=sys.stderr)
    if fallbacks := [line for line in log if line.startswith("cuBLASLt has no algorithm")]:
        raise RuntimeError(fallbacks[0])
    return {"seconds": seconds}


def sharded(ranks: int, stage: int, steps: int) -> Json:
    args = {"bf16": True, "per_device_train_batch_size": 1, "save_strategy": "no"}
    with job(ranks, GPT2, args, {"zero_optimization": {"stage": stage}}) as run:
        predicted = json.loads(run.spinctl("plan", "job.yaml", "-o", "json"))["memory_per_rank_bytes"]
        run.spinctl("apply", "job.yaml")
        seconds = statistics.median(run.step_seconds(WARM_UP_STEPS + steps)[WARM_UP_STEPS - 1 :])
        peak = max(peak_mib(rank["pid"]) for rank in run.status()["ranks"])
    return {"step_seconds": seconds, "peak_rss_mib": peak, "predicted_mib": predicted / 2**20}


def start_and_recovery() -> Json:
    with job(2, TINY, {"save_steps": 10}) as run:
        start = time.time()
        run.spinctl("apply", "job.yaml")
        run.wait_until(lambda: len(run.step_ends()) >= 25, 0.05)
        first_step = run.step_ends()[0] - start

        pid = run.status()["ranks"][1]["pid"]
        killed = time.time()
        os.kill(pid, signal.SIGKILL)
        time.sleep(1)
        run.wait_until(lambda: (now := run.status())["attempt"] == 2 and now["step"] > now["resumed_from_step"], 0.5)
        resumed = run.status()["resumed_from_step"]
        run.wait_until(lambda: len(run.step_ends()) > resumed, 0.05)
        return {"first_step_seconds": first_step, "recovery_seconds": run.step_ends()[resumed] - killed}


def save() -> Json:
    """All that a save costs: the copy, and what the writer and the commit take from the steps that follow."""
    saved, after = 6, 3
    with job(1, GPT2, {"bf16": True, "save_steps": saved}) as run:
        run.spinctl("apply", "job.yaml")
        seconds = run.step_seconds(saved + after)
        run.wait_until(lambda: run.status()["latest_checkpoint"] is not None, 0.5)
    usual = statistics.median(seconds[WARM_UP_STEPS - 1 : saved - 1])
    return {"step_seconds": usual, "lost_seconds": sum(seconds[saved - 1 :]) - after * usual}
