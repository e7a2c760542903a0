"""The fine-tuning runs of compare_pretrained.py: their rows, their settings, and the start that both sides share."""

import gzip
import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

Row = dict[str, Any]

TRANSLATE = "translate English to French: "
LABELS = ["contradiction", "entailment", "neutral"]
MAX_LENGTH = 128
NEW_TOKENS = 24
QUICK_STEPS = 2


@dataclass(frozen=True)
class Case:
    model: str
    task: str
    prompts: list[list[str]]  # each a text or a pair
    read: Callable[[Path], tuple[list[Row], list[Row]]] | None = None  # without data, it only generates
    columns: dict[str, str] = field(default_factory=dict)
    # No dropout, since the two sides cannot draw the same masks.
    config: dict[str, Any] = field(default_factory=dict)
    lora: dict[str, Any] | None = None
    has_head: bool = False  # a classifier that is fine-tuned already
    steps: int = 0
    batch: int = 0
    learning_rate: float = 0
    warmup_steps: int = 0
    validation_rows: int = 0

    @property
    def needs_head(self) -> bool:
        return self.task == "classification" and not self.has_head

    def quick(self) -> "Case":
        """Enough to show that the two sides start alike."""
        return replace(self, steps=QUICK_STEPS, warmup_steps=0, validation_rows=32)

    def rows(self, data: Path) -> tuple[list[Row], list[Row]]:
        train, validation = self.read(data)
        return train[: self.steps * self.batch], validation[: self.validation_rows]


def read_lines(path: Path) -> list[Row]:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def multi30k(data: Path) -> tuple[list[Row], list[Row]]:
    return read_lines(data / "multi30k-en-fr-train.jsonl"), read_lines(data / "multi30k-en-fr-val.jsonl")


def mnli(data: Path, most_words: int = 16) -> tuple[list[Row], list[Row]]:
    """Short pairs keep a run to minutes. They are split by premise, since each comes with several hypotheses."""
    rows = read_lines(data / "mnli-dev-matched.jsonl")
    rows = [row for row in rows if len(f"{row['premise']} {row['hypothesis']}".split()) <= most_words]
    held_out = set(list(dict.fromkeys(row["premise"] for row in rows))[::5])
    return [row for row in rows if row["premise"] not in held_out], [row for row in rows if row["premise"] in held_out]


def hh_rlhf(data: Path) -> tuple[list[Row], list[Row]]:
    rows = read_lines(data / "hh-rlhf-test.jsonl.gz")
    return rows[:2000], rows[2000:]


SENTENCES = [
    "Two children are flying a red kite on the beach.",
    "An old man in a straw hat repairs a bicycle outside his shop.",
    "A woman is reading the newspaper while her dog sleeps under the table.",
    "Several people wait for the bus in the rain.",
]
OPENINGS = [
    "The three primary colours are",
    "\n\nHuman: How do I keep basil fresh?\n\nAssistant:",
    "def is_prime(n):\n",
    "Café, naïve, 東京 and 🙂 are",
]

BERT = Case(
    "google-bert/bert-base-uncased",
    "classification",
    [
        ["The shop opens at nine.", "The shop never opens."],
        ["A man is cooking rice.", "Someone is making food."],
        ["She took the train.", "She took the train to visit her uncle in Leeds."],
        ["Nobody answered."],
    ],
    mnli,
    {"text": "premise", "text_pair": "hypothesis", "label": "label"},
    {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0},
    steps=80,
    batch=16,
    learning_rate=5e-5,
    warmup_steps=8,
    validation_rows=300,
)
ENCODER = replace(BERT, read=partial(mnli, most_words=12), steps=50, warmup_steps=5, validation_rows=200)
CASES = {
    "t5": Case(
        "google-t5/t5-small",
        "seq2seq",
        [[TRANSLATE + sentence] for sentence in SENTENCES],
        multi30k,
        {"text": TRANSLATE + "{translation.en}", "target": "{translation.fr}"},
        {"dropout_rate": 0.0},
        steps=30,
        batch=16,
        learning_rate=3e-4,
        warmup_steps=3,
        validation_rows=160,
    ),
    "bert": BERT,
    # Rounding decides in which step it begins to learn, so the run has to go well past that.
    "roberta": replace(
        ENCODER,
        model="FacebookAI/roberta-base",
        read=partial(mnli, most_words=20),
        steps=140,
        learning_rate=2.5e-5,
        warmup_steps=14,
        validation_rows=400,
    ),
    "xlm-roberta": replace(ENCODER, model="FacebookAI/xlm-roberta-base", prompts=[*BERT.prompts, OPENINGS[3:]]).quick(),
    "distilbert": replace(
        ENCODER,
        model="distilbert/distilbert-base-uncased",
        config={"dropout": 0.0, "attention_dropout": 0.0, "seq_classif_dropout": 0.0},
        learning_rate=1.5e-4,
    ),
    "modernbert": replace(
        ENCODER,
        model="answerdotai/ModernBERT-base",
        prompts=[*BERT.prompts, [" ".join(SENTENCES * 5)]],  # The last is longer than its window.
        config={},
    ),
    "sst-2": Case(
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "classification",
        [[sentence] for sentence in SENTENCES],
        has_head=True,
    ),
    "llama": Case(
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "causal_lm",
        [[opening] for opening in OPENINGS],
        hh_rlhf,
        {"text": "chosen"},
        lora={"r": 16, "lora_alpha": 32, "lora_dropout": 0.0},
        steps=20,
        batch=4,
        learning_rate=1e-3,
        warmup_steps=2,
        validation_rows=32,
    ),
    "flan-t5": Case(
        "google/flan-t5-small",
        "seq2seq",
        [
            [TRANSLATE + SENTENCES[0]],
            ["Answer the question: what do bees make?"],
            ["Write a story about a lighthouse."],
        ],
    ),
    "gpt2": Case("openai-community/gpt2", "causal_lm", [[opening] for opening in OPENINGS]),
}
