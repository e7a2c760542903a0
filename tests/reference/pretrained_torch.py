"""The reference's side of compare_pretrained.py: Transformers and PEFT in fp32."""

import json
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import hf_hub_download
from peft import LoraConfig, PeftModel, get_peft_model
from pretrained_cases import LABELS, MAX_LENGTH, NEW_TOKENS, TRANSLATE, Case, Row
from safetensors import safe_open
from safetensors.torch import save_file

CLASSES = {
    "causal_lm": transformers.AutoModelForCausalLM,
    "seq2seq": transformers.AutoModelForSeq2SeqLM,
    "classification": transformers.AutoModelForSequenceClassification,
}
IGNORED = -100

transformers.logging.disable_progress_bar()


def save_with_head(case: Case, model: Any, new_keys: set[str], folder: Path) -> None:
    """The Hub's own files, with the new head as a second shard."""
    folder.mkdir(parents=True, exist_ok=True)
    links = {"body.safetensors": "model.safetensors", "tokenizer.json": None, "tokenizer_config.json": None}
    for name, source in links.items():
        (folder / name).unlink(missing_ok=True)
        (folder / name).symlink_to(hf_hub_download(case.model, source or name))
    head = {key: model.state_dict()[key] for key in sorted(new_keys)}
    save_file(head, folder / "head.safetensors", metadata={"format": "pt"})
    with safe_open(folder / "body.safetensors", "pt") as body:
        shards = dict.fromkeys(body.keys(), "body.safetensors") | dict.fromkeys(head, "head.safetensors")
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": shards}))
    model.config.architectures = [type(model).__name__]
    model.config.save_pretrained(folder)


def first_model(case: Case, start: Path) -> Any:
    """What is drawn at random, a head or an adapter, is saved in `start` for the other side."""
    config = dict(case.config)
    if case.needs_head:
        config |= {"id2label": dict(enumerate(LABELS)), "label2id": {name: i for i, name in enumerate(LABELS)}}
    torch.manual_seed(0)
    model, loading = CLASSES[case.task].from_pretrained(
        case.model, dtype=torch.float32, output_loading_info=True, **config
    )
    if case.needs_head:
        save_with_head(case, model, loading["missing_keys"], start)
    if case.lora:
        model = get_peft_model(model, LoraConfig(task_type="CAUSAL_LM", **case.lora))
        model.save_pretrained(start)
    return model


def collate(case: Case, tokenizer: Any, rows: list[Row]) -> dict[str, torch.Tensor]:
    def encode(*texts: list[str]) -> Any:
        return tokenizer(*texts, truncation=True, max_length=MAX_LENGTH, padding=True, return_tensors="pt")

    if case.task == "classification":
        inputs = encode([row["premise"] for row in rows], [row["hypothesis"] for row in rows])
        return {**inputs, "labels": torch.tensor([LABELS.index(row["label"]) for row in rows])}
    if case.task == "seq2seq":
        inputs = encode([TRANSLATE + row["translation"]["en"] for row in rows])
        targets = encode([row["translation"]["fr"] for row in rows])
    else:
        inputs = targets = encode([row["chosen"] for row in rows])
    return {**inputs, "labels": targets.input_ids.masked_fill(targets.attention_mask == 0, IGNORED)}


def batches(case: Case, tokenizer: Any, rows: list[Row]) -> list[dict[str, torch.Tensor]]:
    return [collate(case, tokenizer, rows[i : i + case.batch]) for i in range(0, len(rows), case.batch)]


@torch.inference_mode()
def evaluate(case: Case, model: Any, validation: list[dict[str, torch.Tensor]]) -> dict[str, float]:
    loss, correct, targets = 0.0, 0, 0
    model.eval()
    for batch in validation:
        output = model(**batch)
        logits, labels = output.logits, batch["labels"]
        if case.task == "causal_lm":
            logits, labels = logits[:, :-1], labels[:, 1:]
        count = (labels != IGNORED).sum().item()
        loss += output.loss.item() * count
        correct += (logits.argmax(-1) == labels).sum().item()
        targets += count
    return {"loss": loss / targets, "accuracy": correct / targets}


def train(case: Case, model: Any, steps: list[dict[str, torch.Tensor]]) -> list[float]:
    """The Trainer's defaults."""
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, case.learning_rate, weight_decay=0, fused=True)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, case.warmup_steps, case.steps)
    losses = []
    model.train()
    for batch in steps:
        loss = model(**batch).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


@torch.inference_mode()
def answers(case: Case, model: Any, tokenizer: Any) -> list[dict[str, Any]]:
    """With the keys of `spinctl generate -o json`."""
    results = []
    model.eval()
    for prompt in case.prompts:
        inputs = tokenizer(*prompt, return_tensors="pt")
        result = {"prompt_ids": inputs.input_ids[0].tolist()}
        if case.task == "classification":
            chances = model(**inputs).logits[0].softmax(-1).tolist()
            probabilities = {model.config.id2label[i]: chance for i, chance in enumerate(chances)}
            result |= {"label": max(probabilities, key=probabilities.get), "probabilities": probabilities}
        else:
            ids = model.generate(**inputs, do_sample=False, max_new_tokens=NEW_TOKENS)[0].tolist()
            ids = ids[1:] if case.task == "seq2seq" else ids[len(result["prompt_ids"]) :]
            result |= {"ids": ids, "text": tokenizer.backend_tokenizer.decode(ids)}
        results.append(result)
    return results


def run(case: Case, data: Path, start: Path) -> dict[str, Any]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(case.model, padding_side="right")
    model = first_model(case, start)
    result = {"answers": answers(case, model, tokenizer)}
    if case.read:
        steps, validation = (batches(case, tokenizer, rows) for rows in case.rows(data))
        assert len(steps) == case.steps
        result["before"] = evaluate(case, model, validation)
        result["losses"] = train(case, model, steps)
        result["after"] = evaluate(case, model, validation)
        result["trained_answers"] = answers(case, model, tokenizer)
    return result


def answers_of_folder(case: Case, folder: Path) -> list[dict[str, Any]]:
    """Of what Spin has saved."""
    model = CLASSES[case.task].from_pretrained(case.model if case.lora else folder, dtype=torch.float32)
    if case.lora:
        model = PeftModel.from_pretrained(model, folder)
    return answers(case, model, transformers.AutoTokenizer.from_pretrained(folder))
