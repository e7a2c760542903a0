"""Holds classifiers of each problem type, and heads on decoders, against Transformers, PEFT and scikit-learn.

Small models train whole and with LoRA, decoders also from a causal checkpoint. Transformers and PEFT must load each
result and give its validation loss, and `spinctl predict` must give their scores. A reward model must follow TRL's
RewardTrainer. Then the reranker cross-encoder/ms-marco-MiniLM-L6-v2 must give Transformers' scores.
"""

import argparse
import json
import random
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import torch
import transformers
import trl
from family_cases import FamilyCase, store_model
from huggingface_hub import ModelCard
from make_dpo_fixture import TEMPLATE, as_text, as_turns
from make_head_fixtures import (
    CASES,
    DECODER,
    REGRESSION,
    TAGS,
    HeadCase,
    Row,
    data_of,
    is_encoder,
    make_records,
    run_head,
    score,
    store,
)
from peft import PeftModel
from tokenizers import Tokenizer
from transformers import AutoModelForSequenceClassification, AutoTokenizer, PreTrainedTokenizerFast

RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
QUERIES = ["How many people live in Berlin?", "what does a compiler do", "Café prices in Zürich, 2024"]
PASSAGES = [
    "About 3.7 million people are registered as living in Berlin.",
    "Berlin is known for its museums.",
    "A compiler translates source code into machine code.",
    "A cup of coffee costs five francs or more in most of Zürich. " * 60,  # longer than the model reads
]


def write_rows(path: Path, rows: list[Row]) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def predict(programs: Path, model: str | Path, data: Path, *options: str) -> dict[str, Any]:
    return json.loads(subprocess.check_output([programs / "spinctl", "predict", model, data, "-o", "json", *options]))


def train(programs: Path, folder: Path, settings: dict[str, Any], key: str = "eval_loss") -> list[dict[str, Any]]:
    """Its records that have `key`."""
    spec = {"apiVersion": "spin/v1", "kind": "SyncSet", "metadata": {"name": "job"}}
    path = folder.with_suffix(".yaml")
    path.write_text(json.dumps(spec | {"spec": {"output_dir": str(folder), "train": settings}}))
    subprocess.run([programs / "spin-agent", "train", path], check=True, stdout=subprocess.DEVNULL)
    records = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    return [record for record in records if key in record]


def load(case: HeadCase, result: Path, base: Path, adapts: bool) -> Any:
    if adapts:
        pad = {} if is_encoder(case) else {"pad_token_id": case.config["pad_token_id"]}
        model = AutoModelForSequenceClassification.from_pretrained(base, num_labels=case.labels, **pad)
        model.config.problem_type = case.problem
        return PeftModel.from_pretrained(model, result).eval()
    model, loading = AutoModelForSequenceClassification.from_pretrained(result, output_loading_info=True)
    assert not any(loading.values()), loading
    assert model.config.architectures == [type(model).__name__]
    assert model.config.problem_type == case.problem
    return model


def compare_result(programs: Path, case: HeadCase, base: Path, rows: list[Row], adapts: bool) -> float:
    """The relative error of the validation loss."""
    result, validation = (
        base.with_name(f"{base.name}-{'lora' if adapts else 'whole'}"),
        base.parent / "validation.jsonl",
    )
    data = data_of(case) | {"train": str(base.parent / "train.jsonl"), "validation": str(validation)}
    settings = {"task": "classification", "problem_type": case.problem, "model": {"from": str(base)}, "data": data}
    settings |= {"args": {"max_steps": 8, "learning_rate": 1e-2}} | ({"lora": case.lora} if adapts else {})
    ours = train(programs, result, settings)[-1]
    with torch.inference_mode():
        tokenizer = Tokenizer.from_file(str(result / "tokenizer.json"))
        loss, logits = run_head(case, tokenizer, load(case, result, base, adapts), rows)
    expected = score(case, logits, rows)
    reports = [{key: ours[f"eval_{key}"] for key in expected}]
    reports += [] if case.has_pairs else [predict(programs, result, validation)]
    for report in reports:
        np.testing.assert_allclose([report[key] for key in expected], list(expected.values()), rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(ours["eval_loss"], loss.item(), rtol=1e-5)
    subprocess.run([programs / "spinctl", "export", result, f"{result}-exported"], check=True, capture_output=True)
    assert ModelCard.load(Path(f"{result}-exported/README.md")).data.pipeline_tag == "text-classification"
    return abs(ours["eval_loss"] / loss.item() - 1)


def compare_small_models(programs: Path, folder: Path, names: list[str]) -> None:
    rng = random.Random(0)
    write_rows(folder / "train.jsonl", make_records(64, rng, TAGS))
    write_rows(folder / "validation.jsonl", rows := make_records(40, rng, TAGS))
    for name in names:
        case, bases = CASES[name], [folder / name]
        torch.manual_seed(0)
        store(case, bases[0])
        if not is_encoder(case):
            bases.append(folder / f"{name}-causal")
            store_model(FamilyCase("causal_lm", case.config), bases[1])
        errors = [compare_result(programs, case, base, rows, adapts) for base in bases for adapts in (False, True)]
        print(f"{name}: {len(errors)} results load, and their losses agree within {max(errors):.1e}")


def compare_reward_trainer(programs: Path, folder: Path) -> None:
    """Each batch has all the pairs, so their order does not matter."""
    base, records = folder / "reward", make_records(8, random.Random(1), TAGS)
    torch.manual_seed(0)
    store(HeadCase(DECODER | {"pad_token_id": 0}, REGRESSION, 1), base)
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(base / "tokenizer.json"), chat_template=TEMPLATE)
    tokenizer.add_special_tokens({"bos_token": "[START]", "eos_token": "[END]", "pad_token": "[PAD]"})
    tokenizer.save_pretrained(base)
    args = {"max_steps": 20, "learning_rate": 1e-3, "weight_decay": 0.1, "logging_steps": 1}
    args["per_device_train_batch_size"] = len(records)
    for layout, data in ((as_text, {side: f"{{{side}}}[END]" for side in ("chosen", "rejected")}), (as_turns, {})):
        rows = [layout((row["second"], row["better"].strip(), row["worse"].strip())) for row in records]
        data = data | {"train": str(write_rows(folder / "pairs.jsonl", rows))}
        settings = {"task": "classification", "model": {"from": str(base)}, "data": data, "args": args}
        ours = train(programs, folder / layout.__name__, settings, "grad_norm")
        trainer = trl.RewardTrainer(
            AutoModelForSequenceClassification.from_pretrained(base),
            trl.RewardConfig(
                str(folder / "trl"), use_cpu=True, bf16=False, save_strategy="no", disable_tqdm=True, **args
            ),
            train_dataset=datasets.Dataset.from_list(rows),
            processing_class=tokenizer,
        )
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
        theirs = [record for record in trainer.state.log_history if "grad_norm" in record]
        worst = max(
            abs(a[key] / b[key] - 1) for a, b in zip(ours, theirs, strict=True) for key in ("loss", "grad_norm")
        )
        assert worst < 1e-5, worst
        print(f"RewardTrainer, {layout.__name__}: {len(ours)} losses and gradient norms agree within {worst:.1e}")


def compare_reranker(programs: Path, folder: Path) -> None:
    pairs = [(query, passage) for query in QUERIES for passage in PASSAGES]
    data = write_rows(folder / "hits.jsonl", [{"query": query, "passage": passage} for query, passage in pairs])
    report = predict(programs, RERANKER, data, "--text", "query", "--text-pair", "passage")
    batch = AutoTokenizer.from_pretrained(RERANKER)(pairs, padding=True, truncation=True, return_tensors="pt")
    with torch.inference_mode():
        theirs = AutoModelForSequenceClassification.from_pretrained(RERANKER)(**batch).logits[:, 0].numpy()
    worst = np.abs([row["prediction"] for row in report["predictions"]] - theirs).max()
    assert worst < 1e-4, worst
    print(f"{RERANKER}: {len(pairs)} scores from {theirs.min():.2f} to {theirs.max():.2f} agree within {worst:.1e}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--cases", nargs="*", choices=CASES, default=list(CASES))
    args = parser.parse_args()
    datasets.disable_progress_bars()
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    with tempfile.TemporaryDirectory() as folder:
        compare_small_models(args.build.resolve() / "bin", Path(folder), args.cases)
        compare_reward_trainer(args.build.resolve() / "bin", Path(folder))
        compare_reranker(args.build.resolve() / "bin", Path(folder))


if __name__ == "__main__":
    main()
