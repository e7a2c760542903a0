#!/usr/bin/env python3
"""Time PyTorch's training step, with AdamW and clipping: by default of GPT-2 124M on 8 x 128 random tokens.

Prints one JSON line. Under torchrun it uses DistributedDataParallel, or with --shard FSDP2.
Needs torch and transformers, peft for LoRA, and bitsandbytes for QLoRA.
"""

import argparse
import json
import multiprocessing
import os
import resource
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from torch._dynamo.utils import counters
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.nn.utils.rnn import pad_sequence

Json = dict[str, Any]

MODEL_CLASSES = {
    "causal_lm": "AutoModelForCausalLM",
    "seq2seq": "AutoModelForSeq2SeqLM",
    "classification": "AutoModelForSequenceClassification",
}
NOT_SCORED = -100


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", type=Path, help="another model, and perhaps its batches, from step_table.py")
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="bf16")
    parser.add_argument("--compile", action="store_true", help="use torch.compile")
    parser.add_argument("--by-block", action="store_true", help="with a workload: compile the blocks and the loss")
    parser.add_argument("--shard", action="store_true", help="shard each block among the ranks")
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--length", type=int, default=128)
    parser.add_argument("--dropout", type=float, default=0.1)
    parser.add_argument("--steps", type=int, default=6, help="timed steps, after two of warm-up")
    return parser.parse_args()


def in_4bit(auto: Any, config: Any, dtype: torch.dtype) -> torch.nn.Module:
    """Transformers quantizes only what it loads. Another process saves the model, so that its memory does not count."""
    settings = transformers.BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True, bnb_4bit_compute_dtype=dtype
    )
    with tempfile.TemporaryDirectory() as folder:
        saver = multiprocessing.get_context("fork").Process(
            target=lambda: auto.from_config(config, dtype=dtype).save_pretrained(folder)
        )
        saver.start()
        saver.join()
        return auto.from_pretrained(folder, config=config, dtype=dtype, quantization_config=settings)


def make_model(work: Json) -> torch.nn.Module:
    spec, auto = work["model"], getattr(transformers, MODEL_CLASSES[work["task"]])
    changes = spec.get("config", {}) | {"use_cache": False}
    dtype = getattr(torch, work.get("dtype", "float32"))
    if "label2id" in changes:
        changes["id2label"] = {number: name for name, number in changes["label2id"].items()}
    if "from" in spec:
        config = transformers.AutoConfig.from_pretrained(spec["from"], **changes)
    else:
        config = transformers.AutoConfig.for_model(**changes)
    if spec.get("load_in_4bit"):
        model = in_4bit(auto, config, dtype)
    elif "from" in spec and spec.get("init") != "random":
        model = auto.from_pretrained(spec["from"], config=config, dtype=dtype)
    else:
        model = auto.from_config(config, dtype=dtype)
    if work.get("lora"):
        import peft

        model = peft.get_peft_model(model, peft.LoraConfig(**work["lora"]))
    return model


def padded(rows: list[Json]) -> dict[str, torch.Tensor]:
    """Only to the longest row."""
    rows = [row | {"attention_mask": [1] * len(row["input_ids"])} for row in rows]
    return {
        key: pad_sequence([torch.tensor(row[key]) for row in rows], True, NOT_SCORED if key == "labels" else 0)
        for key in rows[0]
    }


def compile_by_block(model: torch.nn.Module, work: Json) -> None:
    """The blocks of a stack then share one compilation, and DDP's and FSDP's hooks lie between the graphs."""
    torch._dynamo.config.optimize_ddp = False
    compiled = partial(torch.compile, dynamic="batches" in work)
    base = model.get_base_model() if work.get("lora") else model
    for module in base.modules():
        if type(module).__name__ in base._no_split_modules:
            module.forward = compiled(module.forward)
    if work["task"] == "causal_lm":
        base.loss_function = compiled(base.loss_function)


def main() -> None:
    args = parse_args()
    world = int(os.environ.get("WORLD_SIZE", "1"))
    dropouts = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), args.dropout)
    gpt2 = {"task": "causal_lm", "model": {"config": {"model_type": "gpt2", "n_positions": args.length, **dropouts}}}
    work = json.loads(args.workload.read_text()) if args.workload else gpt2
    model = make_model(work).train()
    forward = model
    if world > 1:
        torch.distributed.init_process_group("gloo")
    if args.shard:
        mesh = init_device_mesh("cpu", (world,))
        policy = MixedPrecisionPolicy(torch.bfloat16 if args.precision == "bf16" else None, torch.float32)
        for unit in (*model.transformer.h, model):
            fully_shard(unit, mesh=mesh, mp_policy=policy)
    elif world > 1:
        forward = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=5e-5, fused=True)
    chosen = torch.compile(forward) if args.compile and not args.by_block else forward

    def batch_at(step: int) -> dict[str, torch.Tensor]:
        if "batches" not in work:
            tokens = torch.randint(model.config.vocab_size, (args.batch, args.length))
            return {"input_ids": tokens, "labels": tokens}
        batch = padded(work["batches"][step])
        for tensor in batch.values():  # as torch.compile would learn by compiling twice
            torch._dynamo.maybe_mark_dynamic(tensor, 1)
        return batch

    def time_step(forward: torch.nn.Module, batch: dict[str, torch.Tensor]) -> float:
        graphs, start = counters["stats"]["unique_graphs"], time.perf_counter()
        with torch.autocast("cpu", torch.bfloat16, enabled=args.precision == "bf16"):
            loss = forward(**batch).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        elapsed = time.perf_counter() - start
        return elapsed if counters["stats"]["unique_graphs"] == graphs or not warm else time_step(forward, batch)

    # A workload's steps are long, and a few tokens are enough to make the optimizer's state and DDP's buckets.
    warm, first = False, batch_at(0)
    if args.workload:
        time_step(forward, {key: tensor[:1, :8].clone() for key, tensor in first.items()})
    else:
        time_step(chosen, first)
    if args.compile and args.by_block:
        compile_by_block(model, work)
    time_step(chosen, first)
    warm = True  # from here on a step that had to compile is taken again
    seconds = [time_step(chosen, batch_at(step + 1)) for step in range(args.steps)]

    peak_mib = torch.tensor(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)
    if world > 1:
        torch.distributed.all_reduce(peak_mib, torch.distributed.ReduceOp.MAX)
    median = statistics.median(seconds or [0])
    result = {
        "torch": torch.__version__,
        "precision": args.precision,
        "compile": args.compile,
        "graphs": counters["stats"]["unique_graphs"],
        "world_size": world,
        "step_seconds": round(median, 4),
        "peak_rss_mib": peak_mib.item(),
    }
    if args.workload:
        result["steps"] = seconds
    else:
        result["tokens_per_second"] = round(world * args.batch * args.length / median, 1)
    if os.environ.get("RANK", "0") == "0":
        print(json.dumps(result))
    if world > 1:
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
