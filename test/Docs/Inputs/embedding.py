from pathlib import Path

Path("PREFIX").symlink_to("build")
Path("in.mlir").symlink_to("examples/host/layer.mlir")
