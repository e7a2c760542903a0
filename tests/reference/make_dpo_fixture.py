#!/usr/bin/env python3
"""Records what TRL's DPOTrainer logs, for tests/unit/trainer/dpo.c.

Usage: make_dpo_fixture.py FOLDER. It trains the models of FOLDER/families, and writes FOLDER/dpo.
"""

import json
import random
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import datasets
import peft
import torch
import transformers
import trl

Json = dict[str, Any]
Pair = tuple[str, str, str]

WORDS = ["a", "the", "of", "spin", "node", "rank", "gang", "step", "loss", "saves", "joins", "weights"]
TEMPLATE = (
    "{% for message in messages %}[START]{{ message.role[0] == 'a' and 'a' or 'd' }} {{ message.content }}[END]"
    "{% endfor %}{% if add_generation_prompt %}[START]a {% endif %}"
)
ARGS = {"max_steps": 20, "learning_rate": 1e-3, "weight_decay": 0.1, "logging_steps": 1, "eval_on_start": True}
METRICS = ["rewards/chosen", "rewards/rejected", "rewards/accuracies", "rewards/margins", "logps/chosen"]
METRICS += ["logps/rejected", "loss"]
TRAIN_PAIRS, VALIDATION_PAIRS = 24, 6


def turn(role: str, content: str) -> Json:
    return {"role": role, "content": content}


def as_text(pair: Pair) -> Json:
    return {"prompt": pair[0], "chosen": f" {pair[1]}", "rejected": f" {pair[2]}"}


def as_whole_texts(pair: Pair) -> Json:
    return {"chosen": f"{pair[0]} {pair[1]}", "rejected": f"{pair[0]} {pair[2]}"}


def as_turns(pair: Pair) -> Json:
    answers = {"chosen": [turn("assistant", pair[1])], "rejected": [turn("assistant", pair[2])]}
    return {"prompt": [turn("user", pair[0])], **answers}


def as_whole_conversations(pair: Pair) -> Json:
    start = [turn("user", "a"), turn("assistant", "of"), turn("user", pair[0])]
    return {"chosen": [*start, turn("assistant", pair[1])], "rejected": [*start, turn("assistant", pair[2])]}


@dataclass(frozen=True)
class Data:
    record: Callable[[Pair], Json]
    answer_words: tuple[int, int] = (1, 6)


DATA = {
    "text": Data(as_text),
    "whole-texts": Data(as_whole_texts),
    "turns": Data(as_turns),
    "whole-conversations": Data(as_whole_conversations),
    "long": Data(as_text, (10, 12)),
}


@dataclass(frozen=True)
class Case:
    family: str
    data: str
    args: Json = field(default_factory=dict)
    config: Json = field(default_factory=dict)
    has_adapter: bool = False  # The family's, which has been trained: with it, the model is the reference.
    batch: int = 6
    max_length: int = 64


CASES = {
    "text": Case("llama", "text", max_length=32),
    "whole-texts-ipo": Case(
        "gpt2", "whole-texts", {"loss_type": "ipo", "beta": 0.5}, {"resid_pdrop": 0.3}, max_length=48
    ),
    "turns": Case("mistral", "turns", {"beta": 0.3}, {"sliding_window": 7}),
    "conversations-ipo-lora": Case("llama", "whole-conversations", {"loss_type": "ipo"}, has_adapter=True),
    # A batch of these takes the head several chunks.
    "long": Case("llama3", "long", batch=12),
    "long-lora": Case("llama3", "long", has_adapter=True, batch=12),
}


def write_tokenizer(families: Path, folder: Path) -> None:
    definition = json.loads((families / "llama/model/tokenizer.json").read_text())
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    names = ["[PAD]", "[END]", "[START]"]
    definition["added_tokens"] = [{"id": index, "content": name, **flags} for index, name in enumerate(names)]
    (folder / "tokenizer.json").write_text(json.dumps(definition) + "\n")
    config = {"eos_token": "[END]", "pad_token": "[PAD]", "chat_template": TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(config) + "\n")


def write_data(data: Data, folder: Path) -> None:
    rng = random.Random(0)

    def text(least: int, most: int) -> str:
        return " ".join(rng.choices(WORDS, k=rng.randint(least, most)))

    folder.mkdir(parents=True, exist_ok=True)
    for name, count in (("train", TRAIN_PAIRS), ("validation", VALIDATION_PAIRS)):
        pairs = [(text(1, 5), text(*data.answer_words), text(*data.answer_words)) for _ in range(count)]
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(data.record(pair)) + "\n" for pair in pairs))


def read_data(path: Path) -> datasets.Dataset:
    return datasets.Dataset.from_list([json.loads(line) for line in path.read_text().splitlines()])


def follow(case: Case, families: Path, folder: Path) -> Json:
    def load() -> Any:
        path = families / case.family / "model"
        return transformers.AutoModelForCausalLM.from_pretrained(path, dtype=torch.float32, **case.config)

    adapter = families / case.family / "adapter"
    model = peft.PeftModel.from_pretrained(load(), adapter, is_trainable=True) if case.has_adapter else load()
    with tempfile.TemporaryDirectory() as scratch:
        sizes = {"per_device_train_batch_size": case.batch, "max_length": case.max_length}
        plain = {"use_cpu": True, "bf16": False, "activation_checkpointing": False, "save_strategy": "no"}
        quiet = {"report_to": "none", "disable_tqdm": True}
        trainer = trl.DPOTrainer(
            model,
            None if case.has_adapter else load(),
            trl.DPOConfig(scratch, train_sampling_strategy="sequential", **ARGS | case.args | sizes | plain | quiet),
            train_dataset=read_data(folder / case.data / "train.jsonl"),
            eval_dataset=read_data(folder / case.data / "validation.jsonl"),
            processing_class=transformers.PreTrainedTokenizerFast.from_pretrained(folder),
        )
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
        trainer.evaluate()

    def columns(keys: list[str]) -> Json:
        logs = trainer.state.log_history
        return {key: [float(f"{log[key]:.8g}") for log in logs if key in log] for key in keys}

    return {
        "family": case.family,
        "data": case.data,
        "has_adapter": case.has_adapter,
        "global_batch_size": case.batch,
        "train": {"model": {"config": case.config}, "args": ARGS | case.args, "data": {"max_length": case.max_length}},
        "training": columns([*METRICS, "grad_norm"]),
        "evaluations": columns([f"eval_{key}" for key in METRICS]),
    }


def main() -> None:
    if len(sys.argv) != 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    datasets.disable_progress_bars()
    families, folder = Path(sys.argv[1]) / "families", Path(sys.argv[1]) / "dpo"
    for name, data in DATA.items():
        write_data(data, folder / name)
    write_tokenizer(families, folder)
    expected = {"made_with": f"torch {torch.__version__}, trl {trl.__version__}, peft {peft.__version__}"}
    expected |= {name: follow(case, families, folder) for name, case in CASES.items()}
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in expected.items()]
    (folder / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
