"""One LoRA step of 1 x 512 tokens on a random, quantized model of Llama-7B's shape, with gradient checkpointing."""

import argparse
import json
import sys
import time

from spin_jobs import job, peak_mib

TOKENS = 512
LIMIT_BYTES = {8: 10e9, 4: 5.5e9}
LLAMA_7B = {
    "model_type": "llama",
    "vocab_size": 32000,
    "hidden_size": 4096,
    "intermediate_size": 11008,
    "num_attention_heads": 32,
    "max_position_embeddings": 2048,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=32)
    parser.add_argument("--bits", type=int, choices=LIMIT_BYTES, default=8, help="4 adapts every linear layer")
    parser.add_argument("--precision", choices=["bf16", "fp32"], default="bf16")
    options = parser.parse_args()

    args = {"bf16": options.precision == "bf16", "gradient_checkpointing": True, "per_device_train_batch_size": 1}
    with job(1, {"n_positions": TOKENS}, {**args, "save_total_limit": 1}) as run:
        spec = run.folder / "job.yaml"
        document = json.loads(spec.read_text())
        train = document["spec"]["train"]
        train["model"] = {
            "config": {**LLAMA_7B, "num_hidden_layers": options.layers},
            f"load_in_{options.bits}bit": True,
        }
        train["lora"] = {"r": 16, "lora_alpha": 32, "lora_dropout": 0.05}
        if options.bits == 4:
            train["lora"]["target_modules"] = "all-linear"
        spec.write_text(json.dumps(document))

        plan = json.loads(run.spinctl("plan", "job.yaml", "-o", "json"))
        start = time.time()
        run.spinctl("apply", "job.yaml")
        run.wait_until(
            lambda: bool(run.step_ends()) or run.status()["attempt"] > 1 or run.status()["phase"] == "Failed", 2
        )
        if not run.step_ends():
            sys.exit(run.status()["reason"])
        peak_bytes = round(peak_mib(run.status()["ranks"][0]["pid"]) * 2**20)
        step = json.loads(run.spinctl("metrics", "job", "-o", "json"))[0]

    result = {
        **{key: plan[key] for key in ("parameters", "trainable_parameters", "checkpoint_bytes")},
        **{key: step[key] for key in ("loss", "grad_norm", "tokens_per_second")},
        "tokens_a_row": plan["tokens"] // plan["rows"],
        "seconds_to_first_step": round(step["time"] - start, 1),
        "predicted_bytes": plan["memory_per_rank_bytes"],
        "peak_rss_bytes": peak_bytes,
    }
    print(json.dumps(result, indent=2))
    return peak_bytes > LIMIT_BYTES[options.bits]


if __name__ == "__main__":
    sys.exit(main())
