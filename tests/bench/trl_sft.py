"""Trains with TRL's SFTTrainer on the conversations and the adapter that chat.py prepared. Prints one JSON line."""

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from peft import PeftModel
from spin_jobs import peak_mib
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast, TrainerCallback
from trl import SFTConfig, SFTTrainer

TRAINER_ARGS = {
    "train_sampling_strategy": "sequential",
    "optim": "adamw_torch_fused",
    "use_cpu": True,
    "disable_tqdm": True,
    "report_to": "none",
}


class Clock(TrainerCallback):
    def __init__(self) -> None:
        self.ends: list[float] = []

    def on_step_end(self, *args: Any, **kwargs: Any) -> None:
        self.ends.append(time.time())


def main() -> None:
    job = json.loads(sys.argv[1])
    folder = Path(job["folder"])
    base = AutoModelForCausalLM.from_pretrained(job["model"], dtype=getattr(torch, job["weights"]))
    clock = Clock()
    trainer = SFTTrainer(
        PeftModel.from_pretrained(base, folder / "adapter", is_trainable=True),
        SFTConfig(
            str(folder / "trl"),
            assistant_only_loss=True,
            **TRAINER_ARGS,
            **job["args"],
        ),
        train_dataset=Dataset.from_list([json.loads(line) for line in (folder / "chats.jsonl").open()]),
        processing_class=PreTrainedTokenizerFast.from_pretrained(job["model"]),
        callbacks=[clock],
    )
    trainer.train()
    result = {
        "records": [record for record in trainer.state.log_history if "loss" in record],
        "ends": clock.ends,
        "peak_rss_mib": peak_mib(os.getpid()),
        "examples": [
            {"ids": row["input_ids"], "scored": [label != -100 for label in row["labels"]]}
            for row in trainer.train_dataset
        ],
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
