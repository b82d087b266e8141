from pathlib import Path

import numpy as np

Path("in.mlir").symlink_to("examples/c/attention.mlir")
for name in "qkv":
    np.save(name, np.random.default_rng(0).standard_normal((1, 2, 50, 64)))
