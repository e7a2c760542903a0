#!/usr/bin/env python3
"""Time torchrun + the Hugging Face Trainer on a tiny GPT-2 with two CPU ranks.

Measures launch to first step, and SIGKILL of a rank to the first step after the resume.
Prints one JSON line. Needs torch, transformers and accelerate.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

KILL_AT_STEP = 25


def worker(out: Path) -> None:
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments

    attempt = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
    # The launcher's store outlives an attempt, so each attempt gets its own keys.
    store = torch.distributed.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
    torch.distributed.init_process_group(
        "gloo",
        store=torch.distributed.PrefixStore(f"attempt-{attempt}", store),
        rank=int(os.environ["RANK"]),
        world_size=int(os.environ["WORLD_SIZE"]),
    )

    # Transformers 5.17 loads optimizer state onto "cpu:0", which torch.load does not know.
    torch.serialization.register_package(0, lambda _: None, lambda data, place: data if place == "cpu:0" else None)

    class Stamp(TrainerCallback):
        def on_step_end(self, args, state, control, **kwargs):
            if os.environ["RANK"] != "1":
                return
            with open(out / f"attempt-{attempt}", "a") as stamps:
                print(time.time(), file=stamps)
            if attempt == 0 and state.global_step == KILL_AT_STEP:
                os.kill(os.getpid(), signal.SIGKILL)

    rows = [{"input_ids": row, "labels": row} for row in torch.randint(256, (1024, 64))]
    config = GPT2Config(vocab_size=256, n_positions=64, n_embd=64, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0)
    args = TrainingArguments(
        str(out / "run"), max_steps=30, save_steps=10, use_cpu=True, report_to=[], ddp_backend="gloo"
    )
    trainer = Trainer(GPT2LMHeadModel(config), args, train_dataset=rows, callbacks=[Stamp()])
    trainer.train(resume_from_checkpoint=attempt > 0)


def main() -> None:
    with tempfile.TemporaryDirectory() as out:
        start = time.time()
        subprocess.run(
            [
                sys.executable,
                "-m",
                "torch.distributed.run",
                "--nproc-per-node=2",
                "--max-restarts=1",
                "--master-addr=127.0.0.1",
                "--master-port=29617",
                __file__,
                out,
            ],
            env={**os.environ, "GLOO_SOCKET_IFNAME": "lo"},
            capture_output=True,
            timeout=300,
            check=False,
        )
        first, second = ([float(t) for t in Path(out, f"attempt-{n}").read_text().split()] for n in (0, 1))
    print(
        json.dumps(
            {"first_step_seconds": round(first[0] - start, 2), "recovery_seconds": round(second[0] - first[-1], 2)}
        )
    )


if __name__ == "__main__":
    worker(Path(sys.argv[1])) if len(sys.argv) > 1 else main()
