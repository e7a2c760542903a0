#!/usr/bin/env python3
"""Write small classifiers of each problem type, their rows, and how PyTorch trains and scikit-learn scores them.

Usage: make_head_fixtures.py OUT_FOLDER [CASE...]

The cases go to `heads/`, where tests/unit/trainer/heads.c takes all that it finds. Needs torch, transformers, peft and
scikit-learn.
"""

import copy
import json
import random
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import peft
import torch
import transformers
from family_cases import (
    BERT,
    COMMON_TOKEN,
    DISTILBERT,
    GPT2,
    GROUPED,
    LABELS,
    LORA,
    MODERNBERT,
    ROBERTA,
    WORDS,
    FamilyCase,
    store_adapter,
    store_model,
)
from make_fixtures import BATCH, DEFAULT_ARGS, MADE_WITH, RECIPES, TRAIN_ROWS, VALIDATION_ROWS, train
from scipy import stats
from sklearn import metrics
from tokenizers import Tokenizer, processors

Row = dict[str, Any]

MAX_LENGTH = 48
TAGS = ["blue", "green", "never", "red"]  # No validation row has the third, which counts in the macro mean even so.
REGRESSION, MULTI_LABEL, SINGLE_LABEL = "regression", "multi_label_classification", "single_label_classification"


@dataclass
class HeadCase:
    config: dict[str, Any]
    problem: str
    labels: int
    data: dict[str, Any] = field(default_factory=dict)  # of `spec.train.data`
    lora: dict[str, Any] | None = None
    recipes: tuple[str, ...] = ("fp32", "bf16")

    @property
    def has_pairs(self) -> bool:
        return "chosen" in self.data


SMALL = {"hidden_size": 8, "intermediate_size": 12, "num_attention_heads": 2}
ENCODER = BERT | SMALL | {"num_hidden_layers": 1}
# Many rows end in the padding token, and are then pooled before it.
DECODER = GROUPED | SMALL | {"num_key_value_heads": 1, "head_dim": 4, "pad_token_id": COMMON_TOKEN}
SMALL_GPT2 = GPT2 | {"n_embd": 8, "n_inner": 12, "n_layer": 1, "pad_token_id": COMMON_TOKEN}
WINDOW = {"sliding_window": 8}
GEMMA3 = DECODER | WINDOW | {"model_type": "gemma3_text", "layer_types": ["sliding_attention", "full_attention"]}
PAIRS = {"prompt": "second", "chosen": "better", "rejected": "worse"}

CASES = {
    "bert-score": HeadCase(ENCODER, REGRESSION, 1, {"text_pair": "second", "label": "score"}, LORA),
    "bert-tags": HeadCase(ENCODER, MULTI_LABEL, 4, {"label": "tags"}, LORA),
    "llama-class": HeadCase(DECODER, SINGLE_LABEL, 3, {"label": "relation"}, LORA),
    "gpt2-ratings": HeadCase(SMALL_GPT2, REGRESSION, 3, {"label": "ratings"}, LORA | {"fan_in_fan_out": True}),
    "qwen2-reward": HeadCase(DECODER | {"model_type": "qwen2"}, REGRESSION, 1, PAIRS, LORA),
    # The repository keeps only those above.
    "roberta-tags": HeadCase(
        ROBERTA | {"pad_token_id": 0, "max_position_embeddings": 49}, MULTI_LABEL, 4, {"label": "tags"}, LORA
    ),
    "distilbert-ratings": HeadCase(
        DISTILBERT, REGRESSION, 3, {"label": "ratings"}, LORA | {"target_modules": ["q_lin", "v_lin"]}
    ),
    "modernbert-score": HeadCase(
        MODERNBERT | {"classifier_pooling": "mean"},
        REGRESSION,
        1,
        {"label": "score"},
        LORA | {"target_modules": ["Wqkv"]},
    ),
    "mistral-hot": HeadCase(DECODER | WINDOW | {"model_type": "mistral"}, MULTI_LABEL, 4, {"label": "hot"}, LORA),
    "qwen3-score": HeadCase(DECODER | {"model_type": "qwen3"}, REGRESSION, 1, {"label": "score"}, LORA),
    # PyTorch's own runs of this one in bf16 and fp32 differ by more than the tolerance of bf16.
    "gemma3-reward": HeadCase(GEMMA3, REGRESSION, 1, PAIRS, LORA, recipes=("fp32",)),
    "phi3-class": HeadCase(
        DECODER | {"model_type": "phi3"},
        SINGLE_LABEL,
        3,
        {"label": "relation"},
        LORA | {"target_modules": ["qkv_proj"]},
    ),
}


def make_records(count: int, rng: random.Random, tags: list[str]) -> list[Row]:
    def words(most: int) -> str:
        return " ".join(rng.choices(WORDS, k=rng.randint(1, most)))

    rows = []
    for _ in range(count):
        own = rng.sample(tags, rng.randint(0, 2))
        rows.append(
            {"text": words(5), "second": words(2), "better": " " + words(3), "worse": " " + words(3)}
            | {"relation": rng.choice(LABELS), "tags": own, "hot": [int(tag in own) for tag in TAGS]}
            | {"score": rng.randint(0, 10) / 2, "ratings": [rng.randint(0, 3) for _ in range(3)]}
        )
    return rows


def is_encoder(case: HeadCase) -> bool:
    return case.config["model_type"].endswith("bert") or case.config["model_type"] == "roberta"


def store(case: HeadCase, folder: Path) -> Any:
    names = {"num_labels": case.labels} | (
        {"id2label": dict(enumerate(TAGS))} if case.data.get("label") == "tags" else {}
    )
    model = store_model(FamilyCase("classification", case.config | names | {"problem_type": case.problem}), folder)
    if not is_encoder(case):
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        tokenizer.post_processor = processors.TemplateProcessing("[START] $A", None, [("[START]", 2)])
        tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    return model


def targets_of(case: HeadCase, rows: list[Row]) -> torch.Tensor:
    cells = [row["hot" if case.problem == MULTI_LABEL else case.data["label"]] for row in rows]
    if case.problem == SINGLE_LABEL:
        return torch.tensor([LABELS.index(cell) for cell in cells])
    return torch.tensor(cells, dtype=torch.float32).reshape(len(rows), -1)


def run_head(case: HeadCase, tokenizer: Tokenizer, model: Any, rows: list[Row]) -> tuple[torch.Tensor, torch.Tensor]:
    """The loss and the logits. Pairs have the loss of TRL's RewardTrainer."""
    tokenizer.enable_truncation(MAX_LENGTH)
    tokenizer.enable_padding(pad_id=model.config.pad_token_id)
    if case.has_pairs:
        texts = [row["second"] + row[answer] for answer in ("better", "worse") for row in rows]
    else:
        texts = [(row["text"], row["second"]) if "text_pair" in case.data else row["text"] for row in rows]
    encoded = tokenizer.encode_batch(texts)
    keys = {"input_ids": "ids", "attention_mask": "attention_mask"}
    keys |= {"token_type_ids": "type_ids"} if case.config["model_type"] == "bert" else {}
    batch = {key: torch.tensor([getattr(row, name) for row in encoded]) for key, name in keys.items()}
    if not case.has_pairs:
        output = model(**batch, labels=targets_of(case, rows))
        return output.loss, output.logits
    chosen, rejected = model(**batch).logits.float().chunk(2)
    return -torch.nn.functional.logsigmoid(chosen - rejected).mean(), chosen - rejected


def score(case: HeadCase, logits: torch.Tensor, rows: list[Row]) -> dict[str, float]:
    predicted = logits.detach().double().numpy()
    if case.has_pairs:
        return {"accuracy": float(np.mean(predicted > 0))}
    actual = targets_of(case, rows).numpy()
    if case.problem == REGRESSION:
        columns = list(zip(predicted.T, actual.T.astype(float), strict=True))
        return {
            "mse": metrics.mean_squared_error(actual, predicted),
            "pearson": float(np.mean([stats.pearsonr(*pair).statistic for pair in columns])),
            "spearman": float(np.mean([stats.spearmanr(*pair).statistic for pair in columns])),
        }
    predicted = predicted > 0 if case.problem == MULTI_LABEL else predicted.argmax(1)
    averages = {"f1": "macro"} | ({"f1_micro": "micro"} if case.problem == MULTI_LABEL else {})
    return {"accuracy": metrics.accuracy_score(actual, predicted)} | {
        key: metrics.f1_score(actual, predicted, average=average, zero_division=0) for key, average in averages.items()
    }


def data_of(case: HeadCase) -> dict[str, Any]:
    return case.data | {"max_length": MAX_LENGTH} | ({} if case.has_pairs else {"text": "text"})


def write_case(case: HeadCase, folder: Path, rows: list[Row], validation: list[Row]) -> None:
    def run(model: Any, batch: list[Row]) -> tuple[torch.Tensor, Any]:
        return run_head(case, tokenizer, model, batch)

    def follow(model: Any, recipe: str) -> dict[str, Any]:
        result = train(copy.deepcopy(model), DEFAULT_ARGS, rows, validation, RECIPES[recipe], run)
        scores = score(case, result.pop("eval_accuracy"), validation) | {"loss": result.pop("eval_loss")}
        result = {key: [float(f"{value:.8g}") for value in result[key]] for key in ("loss", "grad_norm")}
        return result | {"scores": {f"eval_{key}": value for key, value in scores.items()}}

    torch.manual_seed(0)
    model = store(case, folder / "model")
    tokenizer = Tokenizer.from_file(str(folder / "model/tokenizer.json"))
    expected = {"made_with": f"{MADE_WITH}, peft {peft.__version__}", "global_batch_size": BATCH, "lora": case.lora}
    expected["train"] = {"task": "classification", "data": data_of(case), "args": DEFAULT_ARGS}
    expected |= {recipe: follow(model, recipe) for recipe in case.recipes}
    model = store_adapter(FamilyCase("classification", case.config, lora=case.lora), model, folder / "adapter")
    expected["lora-fp32"] = follow(model, "fp32")
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in expected.items()]
    (folder / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def write_heads(folder: Path, names: list[str]) -> None:
    rng = random.Random(0)
    rows, validation = make_records(TRAIN_ROWS, rng, TAGS), make_records(VALIDATION_ROWS, rng, TAGS[:2] + TAGS[3:])
    folder.mkdir(parents=True, exist_ok=True)
    for name, records in (("train", rows), ("validation", validation)):
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in records))
    for name in names:
        write_case(CASES[name], folder / name, rows, validation)


if __name__ == "__main__":
    transformers.logging.disable_progress_bar()
    write_heads(Path(sys.argv[1]) / "heads", sys.argv[2:] or list(CASES))
