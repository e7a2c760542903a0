"""A plain PyTorch DDP script that resumes from its last save. Nothing in it is Spin's but the folder's variable."""

import os
from pathlib import Path

import torch
import torch.distributed as dist

STEPS = int(os.environ.get("STEPS", "300"))
SAVE = Path(os.environ.get("SPIN_OUTPUT_DIR", ".")) / "state.pt"


def main() -> None:
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(16, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    start = 0
    if SAVE.exists():
        start, weights = torch.load(SAVE)
        model.load_state_dict(weights)
        print(f"resuming from step {start}", flush=True)

    for step in range(start + 1, STEPS + 1):
        torch.manual_seed(step * dist.get_world_size() + dist.get_rank())
        inputs = torch.randn(32, 16)
        loss = torch.nn.functional.mse_loss(model(inputs), inputs.sum(1, keepdim=True))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 100 == 0 and dist.get_rank() == 0:
            torch.save((step, model.state_dict()), SAVE.with_suffix(".new"))
            SAVE.with_suffix(".new").replace(SAVE)
            print(f"step {step}: loss {loss.item():.3g}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
