"""Trains a causal language model on the lines of a text file, with Transformers: train.py MODEL FILE."""

import os
import sys
from pathlib import Path

import torch
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    DataCollatorForLanguageModeling,
    Trainer,
    TrainingArguments,
)
from transformers.trainer_utils import get_last_checkpoint


def main() -> None:
    name, text_file = sys.argv[1:]
    output_dir = os.environ["SPIN_OUTPUT_DIR"]
    has_gpu = torch.cuda.is_available()
    args = TrainingArguments(
        output_dir,
        use_cpu=not has_gpu,
        bf16=has_gpu,
        ddp_backend="nccl" if has_gpu else "gloo",
        save_total_limit=2,
        disable_tqdm=True,
    )
    tokenizer = AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    lines = Path(text_file).read_text(encoding="utf-8").splitlines()
    trainer = Trainer(
        AutoModelForCausalLM.from_pretrained(name),
        args,
        data_collator=DataCollatorForLanguageModeling(tokenizer, mlm=False),
        train_dataset=[tokenizer(line, truncation=True, max_length=1024) for line in lines if line.strip()],
        processing_class=tokenizer,
    )
    # After a failure Spin starts the command again, with the checkpoints back in place.
    trainer.train(resume_from_checkpoint=get_last_checkpoint(output_dir))
    trainer.save_model()


if __name__ == "__main__":
    main()
