#!/usr/bin/env python3
"""Checks the tokenizers of Qwen3, Gemma 3, Phi-3 and Phi-4 against Transformers, and exits with 1 on a difference.

Each is a stand-in with the published one's steps, class, flags and kinds of added tokens, and with TRL's copy of its
chat template. A tiny model learns one conversation. Spin's ids must be AutoTokenizer's, on the source and on the
result, and both Spin and Transformers must stop at the end of the answer.
"""

import argparse
import importlib.util
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from compare_split import on_bytes, published, split, trained_tokenizer
from compare_tokenizer import AWKWARD, random_texts, read_definition, train_llama2
from tokenizer_layouts import SPACE, Json, added, byte_level
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

TEXT = (Path(__file__).resolve().parents[2] / "README.md").read_text(encoding="utf-8")
SIZES = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
IMAGE = "<image_soft_token>"
QUESTION, ANSWER = "Is it?", "It is"
CONTENTS = [f"a{text}." for text in [*AWKWARD, *random_texts(60, 5), "<b>x</b>\n\n\n<unused7><unused77>\t\t <td"]]


def with_tokens(definition: Json, tokens: dict[str, Json]) -> Json:
    first = len(definition["model"]["vocab"])
    more = [added(first + i, content, **flags) for i, (content, flags) in enumerate(tokens.items())]
    return definition | {"added_tokens": definition["added_tokens"] + more}


def stand_ins(scratch: Path) -> dict[str, tuple[str, Json, Json]]:
    """The model type, tokenizer.json and tokenizer_config.json under the name of each template."""
    train_llama2([TEXT], scratch / "pieces")
    pieces = read_definition(scratch / "pieces")
    steps = [
        {"type": "Replace", "pattern": {"String": SPACE}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
    ]
    pieces["decoder"] = {"type": "Sequence", "decoders": steps}
    on_byte = trained_tokenizer([TEXT]) | {"decoder": byte_level(True)}
    layouts = on_bytes(published())
    special, stripping = {"special": True}, {"special": True, "rstrip": True}
    turns = {"<|endoftext|>": special} | dict.fromkeys(
        ["<|user|>", "<|assistant|>", "<|end|>", "<|system|>"], stripping
    )
    markers = dict.fromkeys(["<|endoftext|>", "<|im_start|>", "<|im_end|>"], special)

    gemma = pieces | {
        "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": SPACE},
        "pre_tokenizer": split(" ", "MergedWithPrevious", kind="String"),
    }
    plain = [
        *(f"<unused{i}>" for i in range(6242)),
        "<b>",
        "</b>",
        "<td>",
        *(c * n for c in "\n\t" for n in (2, 3, 31)),
    ]
    plain.append(IMAGE)
    gemma_tokens = dict.fromkeys(["<pad>", "<start_of_turn>", "<end_of_turn>", "<start_of_image>"], special)
    gemma_roles = {"bos_token": "<s>", "eos_token": "</s>", "extra_special_tokens": {"image_token": IMAGE}}
    gemma_roles |= {"unk_token": "<unk>", "pad_token": "<pad>", "add_bos_token": True, "mask_token": None}
    phi = {"bos_token": "<|endoftext|>", "eos_token": "<|endoftext|>", "pad_token": "<|endoftext|>"}
    return {
        "qwen3": (
            "qwen3",
            with_tokens(on_byte | layouts["Qwen3"], markers | {"<think>": {}, "</think>": {}})
            | {"normalizer": {"type": "NFC"}},
            {"tokenizer_class": "Qwen2Tokenizer", "eos_token": "<|im_end|>", "bos_token": None, "unk_token": None},
        ),
        "gemma3": (
            "gemma3_text",
            with_tokens(gemma, gemma_tokens | {token: {} for token in plain if token not in gemma["model"]["vocab"]}),
            {"tokenizer_class": "GemmaTokenizer", **gemma_roles},
        ),
        "phi3": (
            "phi3",
            with_tokens(pieces, turns) | {"post_processor": None},
            {"tokenizer_class": "LlamaTokenizer", "legacy": False, "add_bos_token": False, **phi, "bos_token": "<s>"},
        ),
        "phi4": (
            "phi3",
            with_tokens(
                on_byte | layouts["Phi-4"], dict.fromkeys([*markers, "<|im_sep|>"], stripping | {"lstrip": True})
            ),
            {"tokenizer_class": "GPT2Tokenizer", "add_prefix_space": False, **phi, "eos_token": "<|im_end|>"},
        ),
        "phi4_mini": (
            "phi3",
            with_tokens(on_byte | layouts["Phi-4-mini"], turns),
            {"tokenizer_class": "GPT2Tokenizer", "add_prefix_space": False, **phi},
        ),
    }


def write_model(folder: Path, model_type: str, definition: Json, config: Json) -> None:
    trl = importlib.util.find_spec("trl")
    assert trl and trl.origin
    folder.mkdir()
    (folder / "tokenizer.json").write_text(json.dumps(definition))
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    template = Path(trl.origin).parent / "chat_templates" / f"{folder.name}.jinja"
    (folder / "chat_template.jinja").write_text(template.read_text())
    ids = {token["content"]: token["id"] for token in definition["added_tokens"] if token["content"] != IMAGE}
    roles = {"bos_token_id": None, "pad_token_id": None, "eos_token_id": ids[config["eos_token"]]}
    sizes = SIZES | {"num_key_value_heads": 1, "head_dim": 16, "vocab_size": max(ids.values()) + 1}
    AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **sizes, **roles)).save_pretrained(folder)


def conversation(question: str, answer: str) -> list[Json]:
    return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]


def agrees(programs: Path, folder: Path) -> bool:
    def run(program: str, *words: object, typed: str = "") -> str:
        environment = {"SPIN_HOME": str(folder.parent / "home"), "SPIN_CUDA_MODULE": ""}
        return subprocess.check_output([programs / program, *map(str, words)], input=typed, text=True, env=environment)

    def write_job(rows: list[list[Json]]) -> Path:
        (folder / "rows.jsonl").write_text("".join(json.dumps({"messages": row}) + "\n" for row in rows))
        args = {"max_steps": 150, "learning_rate": 0.03, "logging_steps": 1000}
        train = {"model": {"from": str(folder)}, "data": {"train": "rows.jsonl", "max_unknown": 1}, "args": args}
        spec = {"resources": {"cpus": 1}, "output_dir": str(result), "train": train}
        job = {"apiVersion": "spin/v1", "kind": "SyncSet", "metadata": {"name": "job"}, "spec": spec}
        (folder / "job.yaml").write_text(json.dumps(job))
        return folder / "job.yaml"

    result, rows = folder.with_suffix(".result"), [conversation(text, text) for text in CONTENTS]
    plan = json.loads(run("spinctl", "plan", write_job(rows), "--show", len(rows), "-o", "json"))
    ours = [example["ids"] for example in plan["examples"]]
    run("spin-agent", "train", write_job([conversation(QUESTION, ANSWER)]))

    source, saved = (AutoTokenizer.from_pretrained(each) for each in (folder, result))
    asked = conversation(QUESTION, "")[:1]
    prompt = saved.apply_chat_template(asked, add_generation_prompt=True, return_tensors="pt", return_dict=True)
    written = AutoModelForCausalLM.from_pretrained(result).generate(**prompt, max_new_tokens=30)
    answer = saved.decode(written[0, prompt["input_ids"].shape[1] : -1])
    verdicts = {
        "the source's ids": ours == source.apply_chat_template(rows, return_dict=False),
        "the result's ids": ours == saved.apply_chat_template(rows, return_dict=False),
        "Transformers stops": answer.endswith(ANSWER),
        "Spin stops": run("spinctl", "chat", result, "--greedy", typed=QUESTION).strip() == answer.strip(),
    }
    print(f"{folder.name}:", ", ".join(f"{what} {'yes' if ok else 'NO'}" for what, ok in verdicts.items()), flush=True)
    return all(verdicts.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build_folder", type=Path)
    programs = parser.parse_args().build_folder.resolve() / "bin"
    with tempfile.TemporaryDirectory() as name:
        outcomes = []
        for family, files in stand_ins(Path(name)).items():
            write_model(Path(name) / family, *files)
            outcomes.append(agrees(programs, Path(name) / family))
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
