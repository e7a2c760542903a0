"""Holds classifiers of each problem type, and heads on decoders, against Transformers, PEFT and scikit-learn.

Small models train whole and with LoRA, decoders also from a causal checkpoint. Transformers and PEFT must load each
result and give its validation loss, and `spinctl predict` must give their scores. Then the reranker
cross-encoder/ms-marco-MiniLM-L6-v2 must give the scores that it gives in Transformers.
"""

import argparse
import json
import random
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from family_cases import FamilyCase, store_model
from huggingface_hub import ModelCard
from make_head_fixtures import CASES, TAGS, HeadCase, Row, data_of, is_encoder, make_records, run_head, score, store
from peft import PeftModel
from tokenizers import Tokenizer
from transformers import AutoModelForSequenceClassification, AutoTokenizer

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


def train(programs: Path, folder: Path, settings: dict[str, Any]) -> dict[str, Any]:
    """Its last validation."""
    spec = {"apiVersion": "spin/v1", "kind": "SyncSet", "metadata": {"name": "job"}}
    path = folder.with_suffix(".yaml")
    path.write_text(json.dumps(spec | {"spec": {"output_dir": str(folder), "train": settings}}))
    subprocess.run([programs / "spin-agent", "train", path], check=True, stdout=subprocess.DEVNULL)
    records = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    return [record for record in records if "eval_loss" in record][-1]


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
    ours = train(programs, result, settings)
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
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    with tempfile.TemporaryDirectory() as folder:
        compare_small_models(args.build.resolve() / "bin", Path(folder), args.cases)
        compare_reranker(args.build.resolve() / "bin", Path(folder))


if __name__ == "__main__":
    main()
