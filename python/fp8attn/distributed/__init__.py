"""Context parallelism: attention over a sequence that is spread across a process group.

See docs/distributed.md.
"""

from fp8attn.distributed._attention import MODES, attention
from fp8attn.distributed._sharding import shard, unshard

__all__ = ["MODES", "attention", "shard", "unshard"]
