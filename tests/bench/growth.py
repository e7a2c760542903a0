"""A sweep of empty jobs beside HyperQueue, and what ten times the files, saves, metric lines and members cost."""

import argparse
import ctypes
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, redirect_stderr, suppress
from functools import partial
from pathlib import Path

from scheduling import (
    SLOTS,
    SWEEP_MEMBERS,
    add_local_node,
    add_nodes,
    call,
    controller_process,
    listed,
    medians,
    megabytes,
    new_controller,
    seconds_of,
    sshd,
    write_spec,
)

PR_SET_CHILD_SUBREAPER = 36
FILES_PER_FOLDER = 1000


def run_job(spec: dict) -> None:
    call("spinctl", "apply", write_spec("SyncSet", "job", spec), "--wait")


def run_sweep(members: int, **more: object) -> None:
    run_job({"command": ["true"], "sweep": {"env.N": list(range(members))}, **more})


def sweep_in_spin() -> float:
    with new_controller():
        add_local_node()
        os.sync()
        seconds = seconds_of(partial(run_sweep, SWEEP_MEMBERS))
        assert listed("phase", "status") == ["Succeeded"] * SWEEP_MEMBERS
    return seconds


def sweep_in_hyperqueue(**output: None) -> float:
    from hyperqueue import Job, LocalCluster
    from hyperqueue.cluster import WorkerConfig

    def sweep() -> float:
        """Its client looks only once a second, so the end is taken from a last task of lower priority."""
        began = time.time()
        job = Job(default_workdir=folder)
        for number in range(SWEEP_MEMBERS - 1):
            job.program(["true"], env={"N": str(number)}, priority=1, **output)
        job.program(["touch", "ended"], **output)
        assert client.wait_for_jobs([client.submit(job)])
        return Path(folder, "ended").stat().st_mtime - began

    with (
        tempfile.TemporaryDirectory(dir="/tmp", prefix="spin-bench-") as folder,
        LocalCluster(folder, WorkerConfig(cores=SLOTS)) as cluster,
        open(os.devnull, "w") as nowhere,
        redirect_stderr(nowhere),
    ):
        client = cluster.client()
        first = Job(default_workdir=folder)
        first.program(["true"])
        client.wait_for_jobs([client.submit(first)])  # Its worker has then connected, as Spin's agent has.
        os.sync()
        return sweep()


def compare_sweep(args: argparse.Namespace) -> None:
    ours, theirs, silent = medians(
        args.rounds, sweep_in_spin, sweep_in_hyperqueue, partial(sweep_in_hyperqueue, stdout=None, stderr=None)
    )
    print(
        f"{SWEEP_MEMBERS} empty jobs: Spin {ours:.2f} s, HyperQueue {theirs:.2f} s, ratio {ours / theirs:.2f} (goal: 1)"
    )
    print(f"HyperQueue when it drops the jobs' output: {silent:.2f} s, ratio {ours / silent:.2f}")


def make_files(count: int) -> None:
    for number in range(count):
        path = Path(f"data/{number // FILES_PER_FOLDER}/{number}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{number}\n")


def copy_files(count: int) -> None:
    make_files(count)
    run_job({"command": ["cp", "-r", "data", "copy"], "files": ["data"]})
    assert sum(len(names) for _, _, names in os.walk("runs/job/work/copy")) == count


def train(steps: int, **args: object) -> None:
    Path("text.txt").write_text("".join(f"{number} squared is {number**2}\n" for number in range(20)))
    model = {"config": {"model_type": "gpt2", "n_layer": 1, "n_head": 1, "n_embd": 8, "n_positions": 16}}
    args |= {"max_steps": steps, "per_device_train_batch_size": 1, "logging_steps": 1, "lr_scheduler_type": "constant"}
    data = {"train": "text.txt", "validation": "text.txt"}
    run_job({"resources": {"cpus": 1}, "train": {"model": model, "data": data, "args": args}})


def save_often(saves: int) -> None:
    train(saves, save_steps=1, eval_steps=1, load_best_model_at_end=True)
    assert len(list(Path("runs/job").glob("checkpoint-*"))) == saves


def log_and_resume(lines: int) -> None:
    train(lines - 1, save_steps=lines)
    train(lines, save_steps=lines)
    assert len(listed("step", "metrics", "job")) >= lines


def sweep_with_files(members: int) -> None:
    make_files(200)
    run_sweep(members, files=["data"])


def cpu_of_children() -> float:
    """Every process has ended by now. As a subreaper, this one has inherited the daemons."""
    with suppress(ChildProcessError):
        while True:
            os.wait()
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def cost_of(work: Callable[[int], None], size: int) -> tuple[float, float]:
    """Returns the CPU seconds of all programs, and the controller's peak megabytes, with one SSH node."""
    before = cpu_of_children()
    ssh = {"host": "127.0.0.1", "port": 2222, "identity_file": "id", "known_hosts": "known_hosts"}
    with ExitStack() as server, new_controller() as folder:
        server.enter_context(sshd(folder, ssh["port"]))
        add_nodes(
            [write_spec("Node", "node", {"ssh": ssh, "work_dir": f"{folder}/node", "resources": {"cpus": SLOTS}})]
        )
        work(size)
        peak = megabytes(controller_process(), "VmHWM")
    return cpu_of_children() - before, peak


def compare_sizes(what: str, work: Callable[[int], None], size: int, args: argparse.Namespace) -> None:
    (few, _), (many, peak) = cost_of(work, size), cost_of(work, 10 * size)
    print(
        f"{what}: {few:.1f} CPU s for {size}, {many:.1f} for {10 * size}, {many / few:.1f}x (goal: about 10); "
        f"the controller peaks at {peak:.0f} MB (goal: 100)"
    )


def main() -> None:
    benchmarks = {
        "sweep": compare_sweep,
        "files": partial(compare_sizes, "Files sent and brought home", copy_files, 20000),
        "saves": partial(compare_sizes, "Saves", save_often, 100),
        "metrics": partial(compare_sizes, "Metric lines", log_and_resume, 10000),
        "members": partial(compare_sizes, "Members with 200 files", sweep_with_files, 100),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=benchmarks, action="append", help="may be repeated")
    parser.add_argument("--rounds", type=int, default=5, help="of the sweep")
    args = parser.parse_args()
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    sys.stdout.reconfigure(line_buffering=True)
    for name in args.only or benchmarks:
        benchmarks[name](args)


if __name__ == "__main__":
    main()
