"""A training step on one GPU, beside the best of PyTorch's eager, compiled and reduce-overhead modes."""

import argparse
import json
import math
import random
import signal
import subprocess
import sys
from dataclasses import dataclass, replace
from functools import partial

import spin_jobs
from rounds import medians, peer
from spin_jobs import GPT2, Json
from workloads import QWEN3_06B

MODES = ("eager", "compiled", "reduce-overhead")
# Both sides go round the same batches. CUDA graphs take two rounds to record, and a third is for good measure.
BATCHES = 8
WARM_UP_STEPS = 3 * BATCHES
TIMED_STEPS = 6 * BATCHES
FULL_BATCH_MIB = 64 * 1024

QWEN3 = QWEN3_06B | {"max_position_embeddings": 1024}
GEMMA3 = {
    "model_type": "gemma3_text",
    "vocab_size": 262144,
    "hidden_size": 1152,
    "intermediate_size": 6912,
    "num_hidden_layers": 26,
    "num_attention_heads": 4,
    "num_key_value_heads": 1,
    "head_dim": 256,
    "sliding_window": 512,
    "max_position_embeddings": 4096,
}
TINY_HEADS = {"vocab_size": 264, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "head_dim": 8}
TINY = {
    "gpt2": {"vocab_size": 264, "n_layer": 1, "n_embd": 16, "n_head": 2},
    "qwen3": TINY_HEADS,
    "gemma3_text": TINY_HEADS | {"sliding_window": 5},
}


@dataclass(frozen=True)
class Row:
    title: str
    config: Json
    batch: int
    length: int
    goal: float | None = None  # times PyTorch's best, at least
    is_ragged: bool = False

    def lengths(self) -> list[list[int]]:
        """Of each batch's rows. Ragged ones have up to a quarter of the length, except one that has all of it."""
        rng = random.Random(0)
        shortest, longest = (max(self.length // 32, 2), self.length // 4) if self.is_ragged else (self.length,) * 2
        batches = [[rng.randint(shortest, longest) for _ in range(self.batch)] for _ in range(BATCHES)]
        batches[0][0] = self.length
        return batches


LONG_GPT2 = GPT2 | {"n_positions": 1024}
ROWS = {
    "gpt2_short": Row("GPT-2 124M", GPT2, 8, 128, goal=1.5),
    "gpt2_long": Row("GPT-2 124M", LONG_GPT2, 16, 1024, goal=1.0),
    "qwen_shape": Row("Qwen3-0.6B's shape", QWEN3, 8, 1024),
    "gemma_shape": Row("Gemma-3-1B's shape", GEMMA3, 1, 4096),
    "ragged_rows": Row("GPT-2 124M, ragged", LONG_GPT2, 16, 1024, is_ragged=True),
}


def shrunk(row: Row) -> Row:
    return replace(row, config=row.config | TINY[row.config["model_type"]], batch=2, length=16, goal=None)


def fitted(row: Row) -> Row:
    """A full batch of long rows may not fit PyTorch on a smaller card, so there both sides get fewer of them."""
    query = ["nvidia-smi", "--id=0", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
    mib = int(subprocess.check_output(query))
    share = 2 ** min(math.floor(math.log2(mib / FULL_BATCH_MIB)), 0)
    return replace(row, batch=max(int(row.batch * share), 1)) if row.length >= 1024 else row


def measure(row: Row, precision: str, rounds: int, device: str) -> bool:
    """Prints its line of the table, and returns whether every mode ran and the goal was met."""
    lengths = row.lengths()
    work = {"config": row.config, "lengths": lengths, "precision": precision, "device": device, "modes": MODES}
    steps = {"warm_up_steps": WARM_UP_STEPS, "timed_steps": TIMED_STEPS}
    contenders = {
        "Spin": partial(spin_jobs.gpu_steps, row.config, lengths, precision, **steps),
        "PyTorch": partial(peer, "torch_gpu_step.py", json.dumps(work | steps)),
    }
    ours, theirs = medians(contenders, rounds).values()
    tokens = sum(map(sum, lengths)) * TIMED_STEPS / BATCHES
    seconds = [ours["seconds"], *(theirs.get(f"{mode} seconds") for mode in MODES)]
    ratio = min(filter(None, seconds[1:]), default=0) / seconds[0]
    rates = " | ".join(f"{tokens / taken:.0f}" if taken else "failed" for taken in seconds)
    is_met = ratio >= (row.goal or 0)
    goal = f"{row.goal}x, {'met' if is_met else 'missed'}" if row.goal else "none"
    print(f"| {row.title}, {row.batch} x {row.length}, {precision} | {rates} | {ratio:.2f}x | {goal} |", flush=True)
    return is_met and all(seconds)


def compare(rows: list[Row], precision: str = "bf16", rounds: int = 1, device: str = "cuda") -> bool:
    print(f"| Row | Spin, tokens/s | PyTorch: {' | '.join(MODES)} | Spin against the best | Goal |")
    print("|---|---|---|---|---|---|---|", flush=True)
    verdicts = [measure(fitted(row) if device == "cuda" else row, precision, rounds, device) for row in rows]
    return all(verdicts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("row", choices=ROWS)
    parser.add_argument("--precision", choices=["bf16", "fp16"], default="bf16")
    parser.add_argument("--rehearse", action="store_true", help="a tiny model, and PyTorch on the CPU")
    args = parser.parse_args()
    # When its time is up, the job must still be deleted.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("it was terminated"))
    row = shrunk(ROWS[args.row]) if args.rehearse else ROWS[args.row]
    sys.exit(not compare([row], args.precision, device="cpu" if args.rehearse else "cuda"))


if __name__ == "__main__":
    main()
