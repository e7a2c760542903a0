#!/usr/bin/env python3
"""Compares Spin's `Split` pre-tokenizer with the tokenizers library's, and exits with 1 on a difference.

It tries published patterns on real and random text, each class on every character, and random patterns. `--record` also
renews the small file of cases that the C tests check without Python.
"""

import argparse
import itertools
import json
import random
import sys
import tempfile
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from compare_tokenizer import AWKWARD, FIXTURES, TINY, agrees, cases, random_texts, read_definition, write_cases
from tokenizer_layouts import GPT2_REGEX, LLAMA3_REGEX, Json, byte_level, pre_tokenizers
from tokenizers import Regex, Tokenizer, models, trainers
from tokenizers.pre_tokenizers import ByteLevel

RECORDED = FIXTURES / "split-tokenizer"
BEHAVIORS = ["Isolated", "Removed", "Contiguous", "MergedWithPrevious", "MergedWithNext"]
LETTERS = "abstkS1 \n'.-é_²ſß\u212a\u0301\u180e\u0085訓あ/"

PREFIX, UPPER, LOWER = r"[^\r\n\p{L}\p{N}]?", r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
SUFFIX, SPACES = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)", r"\s*[\r\n]+|\s+(?!\S)|\s+"
SIGNS = r" ?[^\s\p{L}\p{N}]+[\r\n/]*"
O200K = rf"{PREFIX}{UPPER}*{LOWER}+{SUFFIX}?|{PREFIX}{UPPER}+{LOWER}*{SUFFIX}?|\p{{N}}{{1,3}}|{SIGNS}|{SPACES}"
TEKKEN = rf"{PREFIX}{UPPER}*{LOWER}+|{PREFIX}{UPPER}+{LOWER}*|\p{{N}}|{SIGNS}|{SPACES}"
CL100K = (
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+| ?[^\s\p{L}\p{N}]++[\r\n]*+|\s*[\r\n]|\s+(?!\S)|\s"
)
DEEPSEEK = [
    r"\p{N}{1,3}",
    "[一-龥぀-ゟ゠-ヿ]+",
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|"""
    + SPACES,
]
CLASSES = [
    *(rf"\{letter}" for letter in "sSdhwW"),
    *(rf"\p{{{name}}}" for name in ["L", "Lu", "Lo", "M", "N", "P", "S", "Z", "Han", "Yi", "Latin", "Letter", "Alpha"]),
    *(f"[[:{name}:]]" for name in ["alnum", "upper", "lower", "digit", "xdigit", "space", "cntrl", "ascii", "punct"]),
    *[r"[\w]", r"[^\S\n]", r"[\p{L}&&[^\p{Han}]]", r"\P{^N}", ".", "(?i:[a-z])", "(?i:[^k-s])", r"\b."],
]
# Each is read otherwise by PCRE2, if it is not rewritten.
DIFFERING = [
    *[r"\s+", r"\h+", r"\w+", r"[\w]+", r"\b", r"^a|b$", r"(?m:a.)", "1{1,2}+", "a{2}?b", "a{,2}", "a(?i)s|b"],
    *[r"[\p{L}&&[^a-b]]+", r"[^\S\n]+", "(?i:'s|k)", r"\p{Han}", "a*", "(?<=a)b+?", r"\u00e9|\x{8a13}", "a{b|b"],
]
ESCAPES = r"\s \S \w \W \d \h \b \B \n \. \A \z \Z \p{L} \P{L} \p{Lu} é"
BRACKETS = r"[ab] [^a] [a-t] [^\s\d] [\W1] []a] [a-] [^[ab]1] [\w&&[^a]] [[:alpha:]] [\S&&\D] (?i) (?m)"
REPEATS = "? * + + ?? *? +? ?+ *+ ++ {2} {1,2} {,2} {2,} {1,2}? {1,2}+ {2}? {1}"


def split(regex: str, behavior: str = "Isolated", invert: bool = False, kind: str = "Regex") -> Json:
    return {"type": "Split", "pattern": {kind: regex}, "behavior": behavior, "invert": invert}


def published() -> dict[str, list[Json]]:
    return {
        "Phi-4": [split(LLAMA3_REGEX, "Removed", invert=True)],
        "Phi-4-mini": [split(O200K, "Removed", invert=True)],
        "Tekken": [split(TEKKEN)],
        "cl100k": [split(CL100K)],
        "DeepSeek-V3": [*map(split, DEEPSEEK)],
        "Qwen3": [split(LLAMA3_REGEX.replace("{1,3}", ""))],
        "Llama 3, by PCRE2": [split(f"(?:{LLAMA3_REGEX})")],
        "GPT-2, by PCRE2": [split(f"(?:{GPT2_REGEX})")],
    }


def on_bytes(layouts: dict[str, list[Json]]) -> dict[str, Json]:
    return {name: {"pre_tokenizer": pre_tokenizers(*steps, byte_level(False))} for name, steps in layouts.items()}


def spelling_tokenizer() -> Json:
    """A word's first character has another id than the rest, so the ids show where the words are."""
    vocabulary = {token: i for i, token in enumerate(["[UNK]", *LETTERS, *(f"##{letter}" for letter in LETTERS)])}
    definition: Json = json.loads(Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]")).to_str())
    return definition


def trained_tokenizer(texts: list[str]) -> Json:
    """Its merges cross the edges of words, so a wrong edge changes the ids."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = ByteLevel(add_prefix_space=False, use_regex=False)
    pieces = [text[at : at + 60] for text in texts for at in range(0, min(len(text), 100_000), 60)]
    tokenizer.train_from_iterator(
        pieces, trainers.BpeTrainer(vocab_size=3000, initial_alphabet=ByteLevel.alphabet(), show_progress=False)
    )
    definition: Json = json.loads(tokenizer.to_str())
    return definition


def random_regex(generator: random.Random, depth: int = 0) -> str:
    atoms = [*"aabbst1 '.^$", *ESCAPES.split(), *BRACKETS.split()]
    groups = ["(", "(?:", "(?:", "(?i:", "(?m:", "(?>", "(?=", "(?!", "(?<=", "(?<!"]
    repeats = [*[""] * 14, *REPEATS.split()]

    def piece() -> str:
        is_group = depth < 2 and generator.random() < 0.2
        atom = f"{generator.choice(groups)}{random_regex(generator, depth + 1)})" if is_group else None
        return (atom or generator.choice(atoms)) + generator.choice(repeats)

    return "|".join("".join(piece() for _ in range(generator.randint(1, 3))) for _ in range(generator.randint(1, 3)))


def is_valid(regex: str) -> bool:
    try:
        Regex(regex)
    except Exception:
        return False
    return True


def marked(lines: Iterator[Json], **marks: bool) -> Iterator[Json]:
    return (line | marks if "variation" in line else line for line in lines)


def random_pattern_cases(count: int, seed: int) -> Iterator[Json]:
    generator, base = random.Random(seed), spelling_tokenizer()
    for regex in filter(is_valid, (random_regex(generator) for _ in range(count))):
        change = {"pre_tokenizer": split(regex, generator.choice(BEHAVIORS), generator.random() < 0.3)}
        texts = random_texts(12, generator.getrandbits(32), [*LETTERS, *"aaabb  st"])
        try:
            lines = list(cases(base, {json.dumps(change): change}, [text[:16] for text in texts]))
        except BaseException as fault:  # The library panics at its own limit on backtracking.
            if "retry-limit" not in str(fault):
                raise
            continue
        yield from marked(iter(lines), may_be_uncut=True, may_be_refused=True)


def recorded_cases() -> Iterator[Json]:
    steps = [split(regex) for regex in DIFFERING] + [split("", kind="String"), split("a.", "Removed", kind="String")]
    steps += [split(regex, *way) for regex in ("[ab]", " *") for way in itertools.product(BEHAVIORS, (False, True))]
    steps += [pre_tokenizers(*layout) for name, layout in published().items() if "by PCRE2" not in name]
    texts = ["aab a.b\nab'S 11111  \n\u180e\u0085_é\u0301² 訓あ'ſ\u212a/\n", " a\nb aS  a"]
    changes = {str(number): {"pre_tokenizer": step} for number, step in enumerate(steps)}
    return marked(cases(spelling_tokenizer(), changes, texts), may_be_uncut=True)


def class_cases() -> Iterator[Json]:
    """Characters that are newer than the Unicode of PCRE2 10.42, or have changed class since, are left out."""
    changed = {0x10FC, 0xAB69, 0x0295, 0x1171E, 0x0C04, 0x0F82, 0x0F83, 0x11080, 0x11081, *range(0xA7F2, 0xA7F5)}
    changed |= {*range(0x0363, 0x0370), *range(0x1DD3, 0x1DE7)}
    known = [c for c in range(0x20000) if unicodedata.category(chr(c)) not in ("Cn", "Cs", "Co") and c not in changed]
    known = [c for c in known if c < 0x3500 or "CJK" not in unicodedata.name(chr(c), "") or c % 50 == 0]
    texts = ["".join(map(chr, known[at : at + 40])) for at in range(0, len(known), 40)]
    layouts = {regex: [split(regex, "Removed", invert=True)] for regex in CLASSES}
    return marked(cases(read_definition(TINY), on_bytes(layouts), texts), may_be_uncut=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build_folder", type=Path)
    parser.add_argument("files", type=Path, nargs="*", help="text files")
    parser.add_argument("--patterns", type=int, default=3000, help="how many random ones")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", default="", help="the comparisons whose titles have this")
    parser.add_argument("--record", action="store_true")
    arguments = parser.parse_args()

    if arguments.record:
        RECORDED.mkdir(exist_ok=True)
        (RECORDED / "tokenizer.json").write_text(json.dumps(spelling_tokenizer()) + "\n", encoding="utf-8")
        write_cases(RECORDED / "cases.jsonl", recorded_cases())

    real = [path.read_text(encoding="utf-8")[:300_000] for path in arguments.files]
    texts = [*AWKWARD, *random_texts(2000, arguments.seed), *real, " " * 20_000 + "a", "\n " * 10_000, "Ab" * 10_000]
    with tempfile.TemporaryDirectory() as scratch:
        trained = trained_tokenizer(texts[:-3])
        (Path(scratch) / "tokenizer.json").write_text(json.dumps(trained), encoding="utf-8")
        comparisons = [
            ("published patterns", Path(scratch), cases(trained, on_bytes(published()), texts)),
            (f"classes in Unicode {unicodedata.unidata_version}", TINY, class_cases()),
            ("random patterns", RECORDED, random_pattern_cases(arguments.patterns, arguments.seed)),
        ]
        outcomes = [agrees(arguments.build_folder, *each) for each in comparisons if arguments.only in each[0]]
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
