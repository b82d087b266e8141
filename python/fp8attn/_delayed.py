"""Delayed scaling: per-tensor scales from the amaxes of earlier steps."""

import torch

from fp8attn._errors import ArgumentError

_TENSORS = ("q", "k", "v", "grad_out")


class DelayedScaling(torch.nn.Module):
    """A ``recipe`` for `attention` that reads each tensor only once. Give each layer its own.

    A scale maps the largest amax of the last `history` steps, times ``2 ** margin``, to the largest
    FP8 value. Larger values saturate. Until a tensor has had an amax other than zero, it is scaled
    by its own. In evaluation mode the history stays as it is.
    """

    amax_history: torch.Tensor

    def __init__(self, history: int = 1024, margin: int = 0) -> None:
        super().__init__()
        if not isinstance(history, int) or history < 1:
            raise ArgumentError(f"history must be a positive number of steps, but is {history!r}")
        if not isinstance(margin, int) or not 0 <= margin <= 16:
            raise ArgumentError(f"margin must be 0 to 16 binades, but is {margin!r}")
        self.margin = margin
        # As bits, which converting a model to half precision leaves alone.
        self.register_buffer("amax_history", torch.zeros(len(_TENSORS), history, dtype=torch.int32))
        self._known: set[str] = set()
        self.register_load_state_dict_post_hook(_forget)  # type: ignore[no-untyped-call]

    def amaxes(self, name: str) -> torch.Tensor:
        """The history of ``"q"``, ``"k"``, ``"v"`` or ``"grad_out"``, latest first."""
        return self.amax_history[_TENSORS.index(name)].view(torch.float32)

    def scale(self, name: str, dtype: torch.dtype, device: torch.device) -> torch.Tensor | None:
        """None while there is nothing to go by; only then does this wait for the device."""
        if self.amax_history.device != device:
            raise ArgumentError(f"recipe is on {self.amax_history.device}, but q is on {device}")
        amax = self.amaxes(name).max()
        if name not in self._known and not amax:
            return None
        self._known.add(name)
        scale: torch.Tensor = amax * (2**self.margin / torch.finfo(dtype).max)
        return scale.clamp_(min=torch.finfo(torch.float32).tiny)

    def record(self, name: str, amax: torch.Tensor) -> None:
        """An amax of zero would tell nothing about the next step, so it repeats the last."""
        if self.training:
            history = self.amaxes(name)
            latest = torch.where(amax > 0, amax, history[:1])
            history.copy_(torch.cat([latest, history[:-1]]))


def _forget(module: DelayedScaling, _: object) -> None:
    module._known.clear()
