"""Trains with TRL's DPOTrainer on the pairs and the adapter that dpo.py prepared. Prints one JSON line."""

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
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast
from trl import DPOConfig, DPOTrainer
from trl_sft import TRAINER_ARGS, Clock


class TimedTrainer(DPOTrainer):
    reference_seconds = 0.0

    def _precompute_ref_logps(self, *args: Any) -> Dataset:
        start = time.time()
        dataset = super()._precompute_ref_logps(*args)
        self.reference_seconds = time.time() - start
        return dataset


def main() -> None:
    job = json.loads(sys.argv[1])
    folder = Path(job["folder"])
    base = AutoModelForCausalLM.from_pretrained(job["model"], dtype=getattr(torch, job["weights"]))
    clock = Clock()
    trainer = TimedTrainer(
        PeftModel.from_pretrained(base, folder / "adapter", is_trainable=True),
        args=DPOConfig(
            str(folder / "trl"),
            **TRAINER_ARGS,
            **job["args"],
        ),
        train_dataset=Dataset.from_list([json.loads(line) for line in (folder / "pairs.jsonl").open()]),
        processing_class=PreTrainedTokenizerFast.from_pretrained(job["model"]),
        callbacks=[clock],
    )
    trainer.train()
    result = {
        "records": [record for record in trainer.state.log_history if "loss" in record],
        "ends": clock.ends,
        "reference_seconds": trainer.reference_seconds,
        "peak_rss_mib": peak_mib(os.getpid()),
        "texts": [row["prompt_ids"] + row[f"{side}_ids"] for row in trainer.train_dataset for side in job["sides"]],
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
