"""Input past a limit is refused, under caps on memory and processor time."""

import subprocess
from pathlib import Path

import pytest

COMPILE = Path(__file__).parents[2] / "build/bin/fp8attn-compile"


def lines(template, count):
    return "".join(template.format(i=i, next=i + 1) + "\n" for i in range(count))


SDPA = "%v{next} = attn.sdpa query(%v{i} : !x) key(%v{i} : !x) value(%v{i} : !x) recipe<tensor>"
ATTENTION = SDPA + " -> !x"


def function(template=ATTENTION, count=1, arguments=""):
    head = f"!x = tensor<1x2x?x64xf16>\nfunc.func @f(%v0: !x{arguments}) -> !x {{\n"
    return f"{head}{lines(template, count)}return %v{count} : !x\n}}\n"


def scored(count):
    body = lines("%s{next} = math.tanh %s{i} : f32", count)
    region = "{{^bb0(%s0: f32, %i: i32, %j: i32):\n" + body + f"attn.yield %s{count} : f32}}}}"
    return function(f"{SDPA} score {region} -> !x")


REFUSED = {
    "nested more than 128 deep": "#s = affine_set<(d) : (d > = 0, d >= 0)>\n#n = " + "[" * 10**5,
    "line 2049: an alias expands": "#a0 = loc(unknown)\n"
    + lines('#a{next} = loc("n"(#a{i}))', 10**4),
    "an alias expands to more": "!t0 = i1\n" + lines("!t{next} = tuple<!t{i}, !t{i}>", 60),
    "an affine map or set has more": "#m = affine_map<(d) -> (" + "- " * 10**6 + "d)>",
    "number or shape has more": "!t = tensor<" + "1x" * 10**5 + "f32>",
    "there are 102 arguments and results": function(arguments=lines(", %a{i}: !x", 100)),
    "there are 300 attentions": function(count=300),
    "there are 1001 ops in this score region": scored(1000),
    "ops in this program": function("%v{next} = tensor.cast %v{i} : !x to !x", 10**4),
}


def compile_text(text, memory=2**30):
    command = ["prlimit", "--cpu=10", f"--as={memory}", COMPILE, "-", "--emit=nvvm"]
    return subprocess.run(command, input=text, capture_output=True, text=True)


@pytest.mark.parametrize("message", REFUSED)
def test_past_a_limit(message):
    result = compile_text(REFUSED[message])
    assert result.returncode == 1
    assert message in result.stderr


def test_what_only_looks_large_is_taken():
    text = "// " + "(" * 10**4 + '\n#text = "\\"' + "[" * 10**4 + '"\n'
    text += lines("#set{i} = affine_set<(d) : (d <= 5, d >= 0)>", 1000)
    text += "#a0 = loc(unknown)\n" + lines('#a{next} = loc(callsite("f" at #a{i}))', 500)
    result = compile_text(text + scored(8))
    assert result.returncode == 0, result.stderr


def test_running_out_of_memory_is_an_error():
    count = 2**24
    result = compile_text(f"#a = dense<[{'0,' * count}0]> : tensor<{count + 1}xi64>", 2**29)
    assert result.returncode == 1
    assert "error: the compiler ran out of memory" in result.stderr
