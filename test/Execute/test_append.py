"""``append`` writes the reference's codes to the right slots, and nothing else."""

import pytest
import torch

import fp8attn
import harness
import reference
from fp8attn import Quantized
from harness import DEVICE, assert_same_bits, integers

PAGES, PAGE_SIZE = 9, 16
TABLE = [[4, 1, 7], [0, 2, 8], [3, -1, PAGES], [5, 6, 2**31 - 1]]


def caches(heads, size, scale, dtype=harness.E4M3, head_major=False):
    """K and V in one allocation, with a page on either side that no call may touch."""
    shape = (PAGES + 2, 2, *((heads, PAGE_SIZE) if head_major else (PAGE_SIZE, heads)), size)
    memory = torch.full(shape, 0x55, dtype=torch.uint8, device=DEVICE).view(dtype)
    pages = memory[1:-1].transpose(2, 3) if head_major else memory[1:-1]
    return memory, Quantized(pages[:, 0], scale), Quantized(pages[:, 1], scale * 3)


def write(cache, tokens, lengths, counts):
    block = harness.BLOCKS["shared-head" if cache.scale.dim() else "tensor"]
    x = tokens.transpose(1, 2)
    codes = reference.quantize(x, cache.scale, block, cache.data.dtype).view(torch.uint8)
    for entry, (length, count) in enumerate(zip(lengths, counts, strict=True)):
        count = min(max(count, 0), tokens.shape[1])
        for token, key in enumerate(range(length - count, length)):
            if 0 <= key < 3 * PAGE_SIZE and 0 <= (page := TABLE[entry][key // PAGE_SIZE]) < PAGES:
                cache.data.view(torch.uint8)[page, key % PAGE_SIZE] = codes[entry, :, token]


@pytest.mark.parametrize(
    ("tokens", "lengths", "counts"),
    [
        (1, [1, 48, 16, 17], None),
        (20, [30, 60, 40, 7], None),
        (3, [0, -(2**31), 2**31 - 1, 34], None),
        (0, [1, 2, 3, 4], None),
        (5, [18, 3, 9, 9], [4, 9, 0, -1]),
    ],
)
@pytest.mark.parametrize("per_head", [False, True])
def test_append(tokens, lengths, counts, per_head):
    scale = torch.tensor([0.01, 0.003, 0.02] if per_head else 0.004, device=DEVICE)
    dtype = torch.float16 if per_head else torch.bfloat16
    k, v = harness.random(2, 4, tokens, 3, 80).to(dtype)
    memory, *actual = caches(3, 80, scale, head_major=per_head)
    wanted, *expected = caches(3, 80, scale, head_major=per_head)
    given = None if counts is None else integers(counts)
    fp8attn.append(k, v, *actual, integers(TABLE), integers(lengths), counts=given)
    for cache, x in zip(expected, (k, v), strict=True):
        write(cache, x, lengths, counts or [tokens] * 4)
    assert_same_bits(memory, wanted)


def test_a_latent_and_what_is_not_finite():
    latent = harness.random(4, 2, 576).bfloat16()
    scale, lengths = torch.tensor(0.01, device=DEVICE), [2, 17, 5, 20]
    (memory, cache, _), (wanted, expected, _) = (caches(1, 576, scale) for _ in range(2))
    rows = Quantized(cache.data[:, :, 0], scale)
    fp8attn.append(latent, None, rows, None, integers(TABLE), integers(lengths))
    write(expected, latent[:, :, None], lengths, [2] * 4)
    assert_same_bits(memory, wanted)

    latent[0, 0, :2] = torch.tensor([torch.inf, torch.nan])
    fp8attn.append(latent, None, rows, None, integers(TABLE), integers(lengths))
    assert rows.data[4, 0, :3].float().isnan().tolist() == [True, True, False]


def test_an_empty_table_drops_all():
    memory, k_cache, v_cache = caches(3, 80, torch.tensor(0.004, device=DEVICE))
    before = memory.clone()
    k, v = harness.random(2, 4, 1, 3, 80).bfloat16()
    fp8attn.append(k, v, k_cache, v_cache, integers(TABLE)[:, :0], integers([1] * 4))
    assert_same_bits(memory, before)
