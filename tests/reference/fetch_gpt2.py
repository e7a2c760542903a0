"""Prints the folder of the pretrained GPT-2, which it downloads to the Hub's cache if need be."""

from pathlib import Path

from huggingface_hub import hf_hub_download

FILES = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]

if __name__ == "__main__":
    paths = [hf_hub_download("openai-community/gpt2", name) for name in FILES]
    print(Path(paths[0]).parent)
