"""Counts the instructions in the inner loops of the sm_100a forward, from its SASS.

Run `python test/Conversion/issue_slots.py` for the table in docs/blackwell.md.

A role's inner loop is the shortest cycle through one of the instructions that mark the role: a key
tile without a mask's edge or a spike, on which no barrier has to be tried twice.
"""

import collections
import dataclasses
import re
import subprocess
import tempfile
from pathlib import Path

import triton
from test_schedules import compile_source, tensor

#: What one multiprocessor does in a cycle.
FP8_MULTIPLY_ADDS, EXPONENTIALS, SCHEDULERS = 8192, 16, 4
WARP, TILE = 32, 128
#: Either makes the codes of two scores.
CONVERSIONS = "F2IP", "F2FP"


def fused(head_size, value_size=None, blocks=("*, *, *, *",) * 3, clauses="", results=()):
    """An attn.fused whose operands, and the tensors that its clauses name, are all arguments."""
    sizes = head_size, head_size, value_size or head_size
    arguments, operands = [], []
    for name, size, block in zip(("query", "key", "value"), sizes, blocks, strict=True):
        data = tensor("?", "?", size, "f8E4M3FN")
        *others, channels = block.split(", ")
        shape = ["?" for x in others if x != "*"]
        shape += [] if channels == "*" else [str(size // int(channels))]
        scale = f"tensor<{'x'.join([*shape, 'f32' if channels == '*' else 'f8E8M0FNU'])}>"
        arguments += [f"%{name}: {data}", f"%{name}_scale: {scale}"]
        operands.append(f"{name}(%{name}, %{name}_scale blocks [{block}] : {data}, {scale})")
    for name, kind in dict(re.findall(r"(%\w+) : (tensor<[^>]*>)", clauses)).items():
        arguments.append(f"{name}: {kind}")
    output = tensor("?", "?", sizes[2], "bf16")
    types = ", ".join([output, *(kind for _, kind in results)])
    names = ", ".join(f"%r{n}" for n in range(1 + len(results)))
    return f"""func.func @f({", ".join(arguments)}) -> ({types}) {{
      {names} = attn.fused {" ".join(operands)} {clauses}
          -> {output} {" ".join(f"{name}({kind})" for name, kind in results)}
      return {names} : {types}
    }}"""


MX_BLOCKS = "1, 1, 1, 32", "1, 1, 1, 32", "1, 1, 32, 1"


@dataclasses.dataclass
class Instruction:
    opcode: str
    successors: list


def disassemble(cubin, kernel="attention"):
    command = [triton.knobs.nvidia.nvdisasm.path, "--print-code", cubin]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    text = text.split(f"\n.text.{kernel}:")[1].split(".section")[0]
    labels, lines = {}, []
    for label, line in re.findall(r"^(\.L\w+):|/\*\w{4,}\*/\s+(.*?)\s*;", text, re.MULTILINE):
        if label:
            labels[label] = len(lines)
        else:
            lines.append(line)
    code, elected = [], None
    for index, line in enumerate(lines):
        guard, opcode, operands = re.match(r"(@\S+ )?(\S+)(.*)", line).groups()
        kind = opcode.split(".")[0]
        goes_on = guard or kind not in ("BRA", "EXIT") or "," in operands
        successors = [index + 1] if goes_on and index + 1 < len(lines) else []
        if kind == "ELECT" or operands.startswith(f" {elected},"):
            elected = operands.split(",")[0].strip() if kind == "ELECT" else None
        # Only a warp that has diverged takes BRA.DIV, and some thread is always elected.
        if kind == "BRA" and opcode != "BRA.DIV" and guard != f"@!{elected} ":
            successors.append(labels[re.search(r"\.L\w+", operands)[0]])
        code.append(Instruction(opcode, successors))
    return code


def shortest_cycle(code, start):
    parents, queue = {}, collections.deque([start])
    while queue and start not in parents:
        index = queue.popleft()
        for successor in code[index].successors:
            if successor not in parents:
                parents[successor] = index
                queue.append(successor)
    if start not in parents:
        return None
    cycle = [parents[start]]
    while cycle[-1] != start:
        cycle.append(parents[cycle[-1]])
    return cycle


def count(loop, prefix):
    return sum(number for opcode, number in loop.items() if opcode.startswith(prefix))


def inner_loops(code):
    """Each role's inner loop, as the number of times that it has each opcode."""
    markers = {"UTMALDG": "loader", "UTCQMMA": "issuer", "STTM": "correction", "STS.128": "scales"}
    cycles = []
    for index, instruction in enumerate(code):
        for marker, role in markers.items():
            if instruction.opcode.startswith(marker) and (cycle := shortest_cycle(code, index)):
                loop = collections.Counter(code[i].opcode for i in cycle)
                cycles.append((cycle, "softmax" if count(loop, CONVERSIONS) else role, loop))
    loops, taken = [], set()
    for cycle, role, loop in sorted(cycles, key=lambda found: len(found[0])):
        # A longer cycle that meets a shorter one is its role's loop over the work.
        if taken.isdisjoint(cycle) and (role == "scales" or role not in dict(loops)):
            loops.append((role, loop))
            taken.update(cycle)
    return loops


@dataclasses.dataclass
class Counts:
    """For each score. A slot is one thread's share of an issued instruction."""

    slots: dict
    #: As if every scheduler were as busy as the one with the longest role of one warp.
    busiest: float
    exponentials: float
    #: What the multiprocessor could do in the time of Q K^T and P V.
    tensor_slots: float
    tensor_exponentials: float


def measure(head_size, value_size, blocks=("*, *, *, *",) * 3, clauses=""):
    with tempfile.TemporaryDirectory() as directory:
        cubin = Path(directory) / "cubin"
        source = fused(head_size, value_size, blocks, clauses)
        compile_source(source, "--target=sm_100a", "--emit=cubin", "-o", cubin).check_returncode()
        loops = inner_loops(disassemble(cubin))

    # The shortest cycle must not have found a way around any of the work.
    tiles, pieces = (2, 1) if value_size <= TILE else (1, 2)
    by_role = dict(loops)
    steps = (head_size + (pieces + 1) * TILE) // 32
    assert count(by_role["issuer"], "UTCQMMA") == tiles * steps
    assert count(by_role["correction"], "FMUL2") >= tiles * value_size // 2
    assert count(by_role["softmax"], CONVERSIONS) == TILE // 2
    assert count(by_role["loader"], "UTMALDG") >= 2
    assert len(loops) == (6 if blocks == MX_BLOCKS else 4)

    warps = {"softmax": SCHEDULERS * tiles, "correction": SCHEDULERS}
    slots, exponentials, longest_single = collections.Counter(), 0, 0
    for role, loop in loops:
        share = warps.get(role, 1) * WARP / (tiles * TILE * TILE)
        slots[role if role in warps else "others"] += share * loop.total()
        exponentials += share * count(loop, "MUFU")
        if role not in warps:
            longest_single = max(longest_single, share * loop.total())
    busiest = slots["softmax"] + slots["correction"] + SCHEDULERS * longest_single
    cycles = (head_size + value_size) / FP8_MULTIPLY_ADDS
    return Counts(slots, busiest, exponentials, cycles * SCHEDULERS * WARP, cycles * EXPONENTIALS)


CASES = {
    "64": (64, 64),
    "128": (128, 128),
    "192/128": (192, 128),
    "256": (256, 256),
    "128, MXFP8": (128, 128, MX_BLOCKS),
    "128, `exact`": (128, 128, ("*, *, *, *",) * 3, "exponential<exact>"),
}

if __name__ == "__main__":
    for name, case in CASES.items():
        c = measure(*case)
        slots = [c.slots[role] for role in ("softmax", "correction", "others")]
        cells = [f"{x:.2f}" for x in (*slots, sum(slots), c.busiest, c.tensor_slots)]
        cells += [f"{c.exponentials:.3f}", f"{c.tensor_exponentials:.3f}"]
        print("|", " | ".join([name, *cells]), "|")
