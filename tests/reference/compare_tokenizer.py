#!/usr/bin/env python3
"""Compares Spin's token ids with the tokenizers library's, and exits with 1 on a difference.

The library's ids go into a file of cases, which tests/unit/trainer/tokenizer_cases.c checks. `--record` also renews the
small file of cases that the C tests check without Python.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

Json = dict[str, Any]

FIXTURES = Path(__file__).resolve().parent.parent / "fixtures"
TINY = FIXTURES / "tiny-tokenizer"

AWKWARD = [
    "",
    " the theme's aaaaaaa abc, they'll 'S 12e1...\n\n",
    "eé e\u0301 naïve Ångström ǅ ²½Ⅷ ٣",
    "訓練は三時に終わる。 학습 ไทย हिन्दी",
    "🙂 👩\u200d🔬🇳🇴 ❤\ufe0f",
    "a  a   a     \t\ta \u00a0 \u00a0a\u3000\u0085\x0b\x1c\u200b\x00 \n a  ",
    "the<|endoftext|> the <|endoftext|><|endoftext|>a<|endoftext",
    "a  <left>  <right>  a <a b> <a>> the<a b>b",
]
PIECES = [
    *"aabcehlstS12.'<>é\u0301訓🙂²\x00",
    *"    \n\n\t\r\u00a0\u2003\u0085",
    *["the", "'ll", "'re", "<|endoftext|>", "<left>", "<right>", "<a b>", "<a>"],
]


def random_texts(count: int, seed: int) -> list[str]:
    generator = random.Random(seed)
    return ["".join(generator.choices(PIECES, k=generator.randint(1, 40))) for _ in range(count)]


def every_character() -> Iterator[str]:
    """Each beside a letter, a digit, a sign and a space: the word ends show which class it is in."""
    known = [c for c in map(chr, range(sys.maxunicode + 1)) if unicodedata.category(c) not in ("Cn", "Cs", "Co")]
    for first in range(0, len(known), 64):
        yield "".join(f"a{c}'s1{c}'s.{c}'s  {c}'s" for c in known[first : first + 64])


def added(token_id: int, content: str, **flags: bool) -> Json:
    off = dict.fromkeys(["special", "normalized", "single_word", "lstrip", "rstrip"], False)
    return {"id": token_id, "content": content, **off, **flags}


def variations(base: Json) -> dict[str, Json]:
    """Top-level keys to replace in `base`, by name."""
    size = len(base["model"]["vocab"])
    end = base["added_tokens"][0]
    more_tokens = [
        end,
        added(size, "<left>", lstrip=True),
        added(size + 1, "<right>", rstrip=True),
        added(size + 2, "<a b>"),
        added(size + 3, "<a>"),
        added(size + 4, "<a>>"),
        added(size + 5, "the<a", normalized=True),
    ]
    text, mark = {"Sequence": {"id": "A", "type_id": 0}}, {"SpecialToken": {"id": "mark", "type_id": 0}}
    template = {
        "type": "TemplateProcessing",
        "single": [mark, text, mark],
        "pair": [text, {"Sequence": {"id": "B", "type_id": 1}}],
        "special_tokens": {"mark": {"id": "mark", "ids": [end["id"], 5], "tokens": ["a", "b"]}},
    }
    roberta = {"cls": ["a", 3], "sep": ["b", 4], "trim_offsets": True, "add_prefix_space": False}
    changes: dict[str, Json] = {
        "as it is": {},
        "template": {"post_processor": {"type": "Sequence", "processors": [base["post_processor"], template]}},
        "roberta": {"post_processor": {"type": "RobertaProcessing", **roberta}},
    }
    for regex in (True, False):
        for space in (True, False):
            changes[f"added tokens, use_regex {regex}, add_prefix_space {space}"] = {
                "added_tokens": more_tokens,
                "pre_tokenizer": {**base["pre_tokenizer"], "use_regex": regex, "add_prefix_space": space},
            }
    return changes


def model_variations(base: Json) -> dict[str, Json]:
    """For the tiny tokenizer, in which no merge uses the bytes that these remove."""
    model = base["model"]
    pairs = [merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"]]
    gapped = {**model, "type": "BPE", "vocab": {k: v for k, v in model["vocab"].items() if k not in "S<>"}}
    return {
        "merges as pairs": {"model": {**model, "type": "BPE", "merges": pairs}},
        "lost bytes": {"model": gapped},
        "unknown token": {"model": {**gapped, "unk_token": "?"}},
        "fused unknown token": {"model": {**gapped, "unk_token": "?", "fuse_unk": True}},
    }


def cases(base: Json, changes: dict[str, Json], texts: list[str]) -> Iterator[Json]:
    for name, change in changes.items():
        reference = Tokenizer.from_str(json.dumps({**base, **change}))
        yield {"variation": name, "change": change}
        for text, encoding in zip(texts, reference.encode_batch(texts), strict=True):
            yield {"text": text, "ids": encoding.ids}


def write_cases(path: Path, lines: Iterable[Json]) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)


def agrees(build: Path, title: str, folder: Path, lines: Iterable[Json]) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "cases.jsonl"
        write_cases(path, lines)
        command = [build / "tests" / "test_trainer_tokenizer_cases", folder / "tokenizer.json", path]
        result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    print(f"{title}: {'DIFFERENT' if result.returncode else 'equal'}")
    if result.returncode:
        print(result.stdout[-2000:], result.stderr[-2000:], sep="\n")
    return result.returncode == 0


def read_definition(folder: Path) -> Json:
    definition: Json = json.loads((folder / "tokenizer.json").read_text(encoding="utf-8"))
    return definition


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build_folder", type=Path)
    parser.add_argument("gpt2_folder", type=Path)
    parser.add_argument("text_file", type=Path, nargs="*")
    parser.add_argument("--record", action="store_true")
    arguments = parser.parse_args()

    folder, as_it_is = arguments.gpt2_folder, {"as it is": {}}
    tiny, gpt2 = read_definition(TINY), read_definition(folder)
    if arguments.record:
        write_cases(TINY / "cases.jsonl", cases(tiny, variations(tiny), AWKWARD))

    texts = AWKWARD + random_texts(3000, seed=1)
    long_words = ["a" * 100_001, "ab" * 50_000, " " * 50_000 + "a", "訓" * 30_000]
    comparisons = [
        ("tiny, with each option", TINY, cases(tiny, variations(tiny) | model_variations(tiny), texts)),
        ("GPT-2, with each option", folder, cases(gpt2, variations(gpt2), texts)),
        ("GPT-2, long words", folder, cases(gpt2, as_it_is, long_words)),
        (f"GPT-2, all of Unicode {unicodedata.unidata_version}", folder, cases(gpt2, as_it_is, [*every_character()])),
    ]
    for path in arguments.text_file:
        whole = path.read_text(encoding="utf-8")
        comparisons.append(
            (f"{path.name}, whole and by line", folder, cases(gpt2, as_it_is, [whole, *whole.split("\n")]))
        )
    outcomes = [agrees(arguments.build_folder, *comparison) for comparison in comparisons]
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
