"""`python rank.py FOLDER STORE RANK OPTIONS`: prints what this rank and the other have read."""

import json
import sys

import torch.distributed
from torch.utils.data import DataLoader

import beam_jobs

folder, store, rank, layouts = sys.argv[1:]
torch.distributed.init_process_group("gloo", f"file://{store}", rank=int(rank), world_size=2)
shard = torch.distributed.get_rank(), torch.distributed.get_world_size()
read = {}
for name, options in json.loads(layouts).items():
    data, read[name] = beam_jobs.open(f"{folder}/{name}"), []
    for start in range(len(data.batches(**options)) + 1):
        steps = []
        for batch in DataLoader(data.batches(shard=shard, start=start, **options), batch_size=None):
            steps.append([None, None])  # a rank with fewer steps would leave the other waiting here
            torch.distributed.all_gather_object(steps[-1], batch["example_id"].tolist())
        read[name].append(steps)
print(json.dumps(read))
torch.distributed.destroy_process_group()
