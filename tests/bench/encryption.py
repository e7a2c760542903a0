"""A step of GPT-2 124M on two hosts with one core each, with and without encryption. Fails if it costs 5% or more."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

from spin_jobs import GPT2, TINY, Job, Json
from workloads import has_native_bf16

TESTCLUSTER = Path(__file__).resolve().parents[1] / "hosts/testcluster"
GOAL = 0.05
# In this order, a machine that gets steadily slower or faster favours neither.
ROUNDS = ["off", "on", "on", "off"]


@contextmanager
def job_on_two_hosts(config: Json, args: Json, rate: str) -> Iterator[Job]:
    cores = sorted(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as folder:

        def cluster(verb: str, *words: str, core: int | None = None) -> None:
            pin = [] if core is None else ["taskset", "-c", str(core)]
            subprocess.run([*pin, TESTCLUSTER, verb, folder, *words], check=True)

        run = Job(Path(folder), 2, config, args, None)
        run.edit({"ranks_per_node": 1, "resources": {"gpus": 0, "cpus": 1}}, {})
        try:
            cluster("up", "2")
            for host, core in (("1", cores[0]), ("2", cores[-1])):
                cluster("crash", host)
                cluster("boot", host, core=core)
                cluster("slow", host, rate)
            run.spinctl("apply", "nodes.yaml")
            yield run
        finally:
            cluster("down")
            run.spinctl("shutdown")


def timed_round(run: Job, encryption: str, seconds: float) -> list[float]:
    """Returns the duration of each step after the first."""
    began = time.time()
    run.edit({"env": {"SPIN_COMM_ENCRYPTION": encryption}}, {})
    run.spinctl("apply", "job.yaml", "--fresh")

    def ends() -> list[float]:
        return [end for end in run.step_ends() if end > began]

    run.wait_until(lambda: time.time() > began + seconds and len(ends()) > 2, 0.5)
    steps = [end - start for start, end in pairwise(ends())]
    status, in_clear = run.status(), "in clear" in run.spinctl("logs", "job")
    nodes = {rank["node"] for rank in status["ranks"]}
    if (status["attempt"], len(nodes), in_clear) != (1, 2, encryption == "off"):
        raise RuntimeError(f"the job did not run as it was meant to: {status}")
    run.spinctl("delete", "job")
    print(f"encryption {encryption}: median {statistics.median(steps):.3f} s of {len(steps)} steps", file=sys.stderr)
    return steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", default="1gbit", help="of each host's link, as for tc (default: %(default)s)")
    parser.add_argument("--rows", type=int, default=8, help="in each rank's batch (default: %(default)s)")
    parser.add_argument("--seconds", type=float, default=45, help="of each of four rounds (default: %(default)s)")
    parser.add_argument("--tiny", action="store_true", help="use a tiny model, only to see that the benchmark runs")
    options = parser.parse_args()

    args = {"bf16": has_native_bf16(), "per_device_train_batch_size": options.rows, "save_strategy": "no"}
    steps: dict[str, list[float]] = {"on": [], "off": []}
    with job_on_two_hosts(TINY if options.tiny else GPT2, args, options.rate) as run:
        for encryption in ROUNDS:
            steps[encryption] += timed_round(run, encryption, options.seconds)

    on, off = statistics.median(steps["on"]), statistics.median(steps["off"])
    print(f"At {options.rate}, a step takes {off:.3f} s in clear and {on:.3f} s encrypted: {on / off - 1:+.1%}")
    sys.exit(not options.tiny and on / off - 1 >= GOAL)


if __name__ == "__main__":
    main()
