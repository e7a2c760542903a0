"""Small models of each family for make_fixtures.py: how each is configured, stored and given its rows."""

import copy
import json
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors

IGNORED = -100
WORDS = ["spin", "rank", "node", "gang", "step", "loss", "a", "of", "the", "weights", "saves", "joins"]
LABELS = ["contradiction", "entailment", "neutral"]
LETTERS = sorted(set("".join(WORDS)))
TOKENS = ["[PAD]", "[END]", "[START]", "[UNK]", *LETTERS, *(f"##{letter}" for letter in LETTERS)]
COMMON_TOKEN = TOKENS.index("##s")  # as a padding id, it shows whether its row gets a gradient

Row = dict[str, Any]


@dataclass(frozen=True)
class Task:
    model_class: Any
    peft_name: str
    template: str
    pair_template: str | None = None


TASKS = {
    "causal_lm": Task(transformers.AutoModelForCausalLM, "CAUSAL_LM", "[START] $A"),
    "seq2seq": Task(transformers.AutoModelForSeq2SeqLM, "SEQ_2_SEQ_LM", "$A [END]"),
    "classification": Task(
        transformers.AutoModelForSequenceClassification,
        "SEQ_CLS",
        "[START] $A [END]",
        "[START] $A [END] $B:1 [END]:1",
    ),
}


def edit_json(path: Path, edit: Callable[[dict[str, Any]], None]) -> None:
    value = json.loads(path.read_text())
    edit(value)
    path.write_text(json.dumps(value, indent=1) + "\n")


def store_plainly(model: Any, folder: Path) -> None:
    model.save_pretrained(folder)


def store_as_transformers_4(model: Any, folder: Path) -> None:
    """In shards of bf16, with the older keys for RoPE."""

    def use_older_keys(config: dict[str, Any]) -> None:
        config["rope_scaling"] = config.pop("rope_parameters")
        config["rope_theta"] = config["rope_scaling"].pop("rope_theta")
        config["torch_dtype"] = config.pop("dtype")

    model.bfloat16().save_pretrained(folder, max_shard_size="6KB")
    edit_json(folder / "config.json", use_older_keys)


def store_in_bf16(model: Any, folder: Path) -> None:
    model.bfloat16().save_pretrained(folder)


def store_in_fp16(model: Any, folder: Path) -> None:
    model.half().save_pretrained(folder)


def store_with_own_head(model: Any, folder: Path) -> None:
    """As Transformers 5 saves Flan-T5: the configuration says that the head is tied, and it is not."""
    model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.shared.weight) * 0.2)
    model.save_pretrained(folder)


def store_with_old_names(model: Any, folder: Path) -> None:
    model.save_pretrained(folder)
    path = folder / "model.safetensors"
    renamed = {
        name.removeprefix("bert.").replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): value.clone()
        for name, value in load_file(path).items()
    }
    save_file(renamed, path, {"format": "pt"})


def store_with_older_layer_keys(model: Any, folder: Path) -> None:
    """As Transformers 4 spells a ModernBERT whose every other layer is global."""

    def use_older_keys(config: dict[str, Any]) -> None:
        ropes = config.pop("rope_parameters")
        config["global_rope_theta"] = ropes["full_attention"]["rope_theta"]
        config["local_rope_theta"] = ropes["sliding_attention"]["rope_theta"]
        config["global_attn_every_n_layers"] = 2
        del config["layer_types"]

    model.save_pretrained(folder)
    edit_json(folder / "config.json", use_older_keys)


@dataclass
class FamilyCase:
    task: str
    config: dict[str, Any]
    data: dict[str, Any] = field(default_factory=dict)  # of `spec.train.data`
    store: Callable[[Any, Path], None] = store_plainly
    lora: dict[str, Any] | None = None
    rows_apart: bool = False  # Transformers picks longrope's factors for a whole batch, and Spin for each row.
    damps_head: bool = False

    def __post_init__(self) -> None:
        self.data = {"text": "text", "max_length": 48} | self.data


SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "intermediate_size": 24, "initializer_range": 0.2}
LLAMA = SIZES | {"model_type": "llama", "num_attention_heads": 2, "max_position_embeddings": 64}
GROUPED = LLAMA | {"num_attention_heads": 4, "num_key_value_heads": 2}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 200.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,  # leaves one frequency as it is, blends one and slows two
}
YARN = {"rope_type": "yarn", "rope_theta": 100.0, "factor": 4.0, "original_max_position_embeddings": 16}
GEMMA3_ROPE = {
    "full_attention": {"rope_type": "linear", "rope_theta": 300.0, "factor": 2.0},
    "sliding_attention": {"rope_type": "default", "rope_theta": 20.0},
}
LONGROPE = {"rope_type": "longrope", "rope_theta": 50.0, "short_factor": [1, 1.2, 1.5], "long_factor": [1.5, 3, 7]}
T5 = {"model_type": "t5", "d_model": 16, "d_kv": 6, "d_ff": 24, "num_layers": 2, "num_heads": 2, "dropout_rate": 0.0}
T5 |= {"decoder_start_token_id": 0}
BERT = SIZES | {"model_type": "bert", "num_attention_heads": 2, "max_position_embeddings": 48}
BERT |= {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
ROBERTA = BERT | {"model_type": "roberta", "type_vocab_size": 1, "layer_norm_eps": 1e-5, "num_labels": 3}
DISTILBERT = {"model_type": "distilbert", "dim": 16, "n_layers": 2, "n_heads": 2, "hidden_dim": 24, "num_labels": 3}
DISTILBERT |= {"max_position_embeddings": 48, "initializer_range": 0.2}
DISTILBERT |= {"dropout": 0.0, "attention_dropout": 0.0, "seq_classif_dropout": 0.0}
MODERNBERT = SIZES | {"model_type": "modernbert", "num_attention_heads": 2, "num_hidden_layers": 3, "num_labels": 3}
MODERNBERT |= {"intermediate_size": 12, "max_position_embeddings": 48, "local_attention": 10}
MODERNBERT |= {"pad_token_id": COMMON_TOKEN, "cls_token_id": 2, "sep_token_id": 1}
MODERNBERT["rope_parameters"] = {
    "full_attention": {"rope_type": "default", "rope_theta": 400.0},
    "sliding_attention": {"rope_type": "default", "rope_theta": 20.0},
}
# No row has the third of these models' classes, so the gradients of a batch never cancel to less than their rounding.
PAIRS = {"text_pair": "second", "label": "verdict"}
GPT2 = {"model_type": "gpt2", "n_embd": 16, "n_layer": 2, "n_head": 2, "n_inner": 24, "n_positions": 48}
GPT2 |= {"initializer_range": 0.2, "resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
LORA = {"r": 3, "lora_alpha": 6}

FAMILY_CASES = {
    "gpt2": FamilyCase("causal_lm", GPT2, lora=LORA | {"fan_in_fan_out": True}),
    "llama": FamilyCase("causal_lm", LLAMA | {"pad_token_id": COMMON_TOKEN}, lora=LORA),
    "llama3": FamilyCase(
        "causal_lm",
        GROUPED
        | {"head_dim": 8, "tie_word_embeddings": True, "pad_token_id": COMMON_TOKEN, "rope_parameters": LLAMA3_ROPE},
        store=store_as_transformers_4,
        lora=LORA | {"target_modules": "all-linear"},
    ),
    "llama-biased": FamilyCase(
        "causal_lm",
        LLAMA
        | {"attention_bias": True, "mlp_bias": True, "rms_norm_eps": 1e-2}
        | {"rope_parameters": {"rope_type": "linear", "rope_theta": 50.0, "factor": 2.5}},
        store=store_in_fp16,
    ),
    "mistral": FamilyCase(
        "causal_lm", GROUPED | {"model_type": "mistral", "num_key_value_heads": 1, "sliding_window": 48}
    ),
    "qwen2": FamilyCase(
        "causal_lm",
        GROUPED | {"model_type": "qwen2", "tie_word_embeddings": True, "max_position_embeddings": 256},
        {"target": " {second}", "max_length": 256},
    ),
    "mistral-window": FamilyCase("causal_lm", GROUPED | {"model_type": "mistral", "sliding_window": 5}, lora=LORA),
    "qwen2-window": FamilyCase(
        "causal_lm",
        LLAMA
        | {"model_type": "qwen2", "num_key_value_heads": 1, "use_sliding_window": True, "sliding_window": 6}
        | {"layer_types": ["sliding_attention", "full_attention"]}
        | {"rope_parameters": YARN | {"beta_fast": 2, "beta_slow": 0.2, "truncate": False, "attention_factor": 0.9}},
        lora=LORA,
    ),
    "qwen3": FamilyCase(
        "causal_lm",
        GROUPED
        | {"model_type": "qwen3", "head_dim": 8, "tie_word_embeddings": True, "rope_parameters": YARN}
        | {"use_sliding_window": True, "sliding_window": 7, "max_window_layers": 1, "rms_norm_eps": 0.01},
        lora=LORA | {"target_modules": "all-linear"},
    ),
    "gemma3": FamilyCase(
        "causal_lm",
        LLAMA
        | {"model_type": "gemma3_text", "num_key_value_heads": 1, "head_dim": 12, "query_pre_attn_scalar": 20}
        | {"sliding_window": 6, "sliding_window_pattern": 2, "rope_parameters": GEMMA3_ROPE}
        # Any narrower, or with a small epsilon, PyTorch's own runs in bf16 and fp32 differ by more than the tolerance.
        | {"hidden_size": 24, "rms_norm_eps": 0.05},
        store=store_in_bf16,
        lora=LORA,
    ),
    "phi3": FamilyCase(
        "causal_lm",
        LLAMA
        | {"model_type": "phi3", "num_key_value_heads": 1, "pad_token_id": 0, "sliding_window": 9}
        | {"partial_rotary_factor": 0.75, "original_max_position_embeddings": 20, "rope_parameters": LONGROPE},
        lora=LORA | {"target_modules": "all-linear"},
        rows_apart=True,
    ),
    "t5": FamilyCase("seq2seq", T5, {"target": "second", "max_length": 160, "max_target_length": 40}, lora=LORA),
    "flan-t5": FamilyCase(
        "seq2seq",
        T5
        | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False, "num_layers": 1, "num_decoder_layers": 2}
        | {"relative_attention_num_buckets": 10, "relative_attention_max_distance": 20},
        {"target": "second"},
        store_with_own_head,
    ),
    "bert": FamilyCase(
        "classification", BERT | {"num_labels": 3}, {"text_pair": "second", "label": "relation"}, lora=LORA
    ),
    "bert-old": FamilyCase(
        "classification", BERT | {"pad_token_id": COMMON_TOKEN}, {"label": "verdict"}, store_with_old_names
    ),
    # Its texts are full of its padding id, which takes no position. The longest rows take all the others.
    "roberta": FamilyCase(
        "classification",
        ROBERTA | {"pad_token_id": COMMON_TOKEN, "max_position_embeddings": COMMON_TOKEN + 49},
        PAIRS,
        lora=LORA,
        damps_head=True,
    ),
    "xlm-roberta": FamilyCase(
        "classification",
        ROBERTA | {"model_type": "xlm-roberta", "pad_token_id": 0, "max_position_embeddings": 49, "num_labels": 2},
        {"label": "verdict"},
        store_in_fp16,
        LORA | {"target_modules": "all-linear"},
    ),
    "distilbert": FamilyCase(
        "classification", DISTILBERT, PAIRS, lora=LORA | {"target_modules": ["q_lin", "v_lin"]}, damps_head=True
    ),
    "modernbert": FamilyCase(
        "classification",
        MODERNBERT | {"classifier_pooling": "mean", "layer_types": ["sliding_attention"] * 2 + ["full_attention"]},
        PAIRS,
        lora=LORA | {"target_modules": "all-linear"},
        damps_head=True,
    ),
    "modernbert-old": FamilyCase(
        "classification",
        MODERNBERT
        | dict.fromkeys(("norm_bias", "attention_bias", "mlp_bias", "classifier_bias"), True)
        | {"global_attn_every_n_layers": 2, "local_attention": 7, "classifier_activation": "silu"},
        {"label": "verdict"},
        store_with_older_layer_keys,
        damps_head=True,
    ),
}


def make_records(count: int, rng: random.Random) -> list[Row]:
    """The first is longer than T5's buckets reach."""

    def words(least: int, most: int) -> str:
        return " ".join(rng.choices(WORDS, k=rng.randint(least, most)))

    return [
        {
            "text": words(40, 40) if i == 0 else words(1, 7),
            "second": words(1, 6) if i != 1 else words(12, 12),
            "relation": rng.choice(LABELS),
            "verdict": rng.randint(0, 1),
        }
        for i in range(count)
    ]


def make_tokenizer(case: FamilyCase) -> Tokenizer:
    """A token for each letter, which keeps the tables small."""
    task = TASKS[case.task]
    pair = task.pair_template.replace(":1", "") if case.config.get("type_vocab_size") == 1 else task.pair_template
    tokenizer = Tokenizer(models.WordPiece({token: i for i, token in enumerate(TOKENS)}, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.TemplateProcessing(
        task.template, pair, [(token, TOKENS.index(token)) for token in TOKENS[1:3]]
    )
    return tokenizer


def damp_head(model: Any) -> None:
    """A step's loss is the mean of only two to six rows, too few to average out the rounding of large logits."""
    getattr(model.classifier, "out_proj", model.classifier).weight /= 4
    # Where a rounding switches a unit of DistilBERT's ReLU, the gradient jumps. So half are well on, and half well off.
    if hasattr(model, "pre_classifier"):
        model.pre_classifier.weight /= 4
        model.pre_classifier.bias[0::2], model.pre_classifier.bias[1::2] = 1, -1


def store_model(case: FamilyCase, folder: Path) -> Any:
    """Returns it as Transformers loads it. Gains and biases are random too, so that no mistake with them hides."""
    ids = {"vocab_size": len(TOKENS), "bos_token_id": 2, "eos_token_id": 1}
    model_class = TASKS[case.task].model_class
    model = model_class.from_config(transformers.AutoConfig.for_model(**ids, **copy.deepcopy(case.config)))
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.dim() == 1:
                parameter += torch.randn_like(parameter) * 0.2
        if case.damps_head:
            damp_head(model)
    case.store(model, folder)
    (folder / "generation_config.json").unlink(missing_ok=True)
    make_tokenizer(case).save(str(folder / "tokenizer.json"), pretty=False)
    model, loading = model_class.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    assert not any(loading.values()), loading
    return model.train()


def store_adapter(case: FamilyCase, model: Any, folder: Path) -> Any:
    """B is not zero, and a task head is not the base model's, so both must be read to start alike."""
    model = peft.get_peft_model(model, peft.LoraConfig(task_type=TASKS[case.task].peft_name, **case.lora))
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if parameter.requires_grad and "lora_A" not in name:
                parameter.normal_(0, 0.2)
    model.save_pretrained(folder)
    (folder / "README.md").unlink()

    def make_portable(config: dict[str, Any]) -> None:
        config |= {"base_model_name_or_path": None, "target_modules": sorted(config["target_modules"])}

    edit_json(folder / "adapter_config.json", make_portable)
    return model


def padded(rows: list[list[int]], filler: int) -> torch.Tensor:
    return torch.nn.utils.rnn.pad_sequence([torch.tensor(row) for row in rows], True, filler)


def make_batch(case: FamilyCase, rows: list[Row]) -> dict[str, torch.Tensor]:
    """The arguments of the model."""
    tokenizer, data = make_tokenizer(case), case.data
    tokenizer.enable_truncation(data["max_length"])
    answered = case.task == "causal_lm" and "target" in data
    encoded = [
        tokenizer.encode(row["text"] + f" {row['second']}" * answered, row["second"] if "text_pair" in data else None)
        for row in rows
    ]
    ids = padded([row.ids for row in encoded], IGNORED)
    batch = {"input_ids": ids.clamp(min=0), "attention_mask": ids != IGNORED, "labels": ids.clone()}
    if answered:
        for labels, row in zip(batch["labels"], rows, strict=True):
            labels[: len(tokenizer.encode(row["text"]))] = IGNORED
    elif case.task == "seq2seq":
        tokenizer.enable_truncation(data.get("max_target_length", data["max_length"]))
        batch["labels"] = padded([tokenizer.encode(row["second"]).ids for row in rows], IGNORED)
    elif case.task == "classification":
        labels = [row[data["label"]] for row in rows]
        batch["labels"] = torch.tensor([LABELS.index(label) if label in LABELS else label for label in labels])
        batch["token_type_ids"] = padded([row.type_ids for row in encoded], 0)
    return batch


def run_family(case: FamilyCase, model: Any, rows: list[Row]) -> tuple[torch.Tensor, float]:
    """The mean loss of all targets, and the share of them that the model predicts."""
    if case.rows_apart and len(rows) > 1:
        counts = [len(make_batch(case, [row])["labels"][0]) - 1 for row in rows]
        losses, shares = zip(*(run_family(case, model, [row]) for row in rows), strict=True)
        loss = sum(loss * count for loss, count in zip(losses, counts, strict=True)) / sum(counts)
        return loss, sum(round(share * count) for share, count in zip(shares, counts, strict=True)) / sum(counts)
    batch = make_batch(case, rows)
    output = model(**batch)
    predicted, targets = output.logits.argmax(-1), batch["labels"]
    if case.task == "causal_lm":
        predicted, targets = predicted[:, :-1], targets[:, 1:]
    return output.loss, int((predicted == targets).sum()) / int((targets != IGNORED).sum())
