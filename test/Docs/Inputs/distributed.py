import os

import torch.distributed as dist

import harness

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
dist.init_process_group(
    "nccl" if harness.ON_GPU else "gloo", store=dist.HashStore(), rank=0, world_size=1
)
cleanup.callback(dist.destroy_process_group)
