"""Android's conformance cases: building each as a model, running it and judging its outputs."""

import base64
import json
import lzma
import random
from collections import defaultdict

import numpy as np
import support

import nnkiln
from nnkiln import nnapi

DTYPES = {
    "FLOAT32": "f4",
    "FLOAT16": "f2",
    "INT32": "i4",
    "UINT32": "u4",
    "BOOL": "?",
    "BOOL8": "?",
    "QUANT8_ASYMM": "u1",
    "QUANT8_ASYMM_SIGNED": "i1",
    "QUANT8_SYMM": "i1",
    "QUANT8_SYMM_PER_CHANNEL": "i1",
    "QUANT16_ASYMM": "u2",
    "QUANT16_SYMM": "i2",
}

# The cases that are known to fail, with the reasons.
FAILURES: dict[str, str] = {}


def read():
    """Every case, in the file's order."""
    with lzma.open(support.shared("nnapi/cases.jsonl.xz")) as lines:
        return [json.loads(line) for line in lines]


def subgraphs(case):
    return [case["main"], *case["referenced"]]


def operations(case):
    return {op["type"] for graph in subgraphs(case) for op in graph["operations"]}


def sample(cases, per_operation, seed=0):
    """For each operation, some of the valid cases that mix it with the fewest others."""
    by_operation = defaultdict(list)
    for case in cases:
        for name in () if case["expect_failure"] else operations(case):
            by_operation[name].append(case)
    chosen = {}
    for name, found in sorted(by_operation.items()):
        random.Random(f"{name} {seed}").shuffle(found)
        found.sort(key=lambda case: len(operations(case) - {name, "ADD"}))
        chosen.update((case["name"], case) for case in found[:per_operation])
    return list(chosen.values())


def content(operand):
    return base64.b64decode(operand["data"])


def array(operand):
    flat = np.frombuffer(content(operand), DTYPES[operand["type"].removeprefix("TENSOR_")])
    return flat.reshape(operand["dimensions"])


def ports(case, side):
    return [case["main"]["operands"][index] for index in case["main"][f"{side}_indexes"]]


def build(case, *, unspecified=False):
    """With `unspecified`, the model declares only the ranks of its outputs."""
    models = [nnapi.Model(relaxed=case["relaxed"]) for _ in subgraphs(case)]
    for model, graph in zip(models, subgraphs(case), strict=True):
        pool = bytearray()
        for index, operand in enumerate(graph["operands"]):
            hidden = unspecified and graph is case["main"] and index in graph["output_indexes"]
            channels = operand["channel_quant"] or {"scales": None, "dim": 0}
            model.add_operand(
                operand["type"],
                [0 if hidden else size for size in operand["dimensions"]],
                scale=operand["scale"],
                zero_point=operand["zero_point"],
                channel_scales=channels["scales"],
                channel_dim=channels["dim"],
            )
            match operand["lifetime"]:
                case "CONSTANT_COPY":
                    model.set_operand_value(index, content(operand))
                case "CONSTANT_REFERENCE":
                    start = len(pool)
                    pool += content(operand)
                    model.set_operand_value(index, nnapi.Region(pool, start, len(pool) - start))
                case "NO_VALUE":
                    model.set_operand_value(index, None)
                case "SUBGRAPH":
                    number = int.from_bytes(content(operand), "little")
                    model.set_operand_value(index, models[1 + number])
        for op in graph["operations"]:
            model.add_operation(op["type"], op["inputs"], op["outputs"])
        model.identify_inputs_and_outputs(graph["input_indexes"], graph["output_indexes"])
    return models[0]


def request(case, *, short=False):
    """Inputs in one pool and outputs in another. With `short`, output 0 lacks a byte."""
    pools, inputs, outputs = [bytearray(), bytearray()], [], []
    for operand in ports(case, "input"):
        data = content(operand)
        inputs.append(nnapi.Argument(0, len(pools[0]), len(data)) if data else None)
        pools[0] += data + bytes(-len(data) % 4)
    for position, operand in enumerate(ports(case, "output")):
        size = len(content(operand))
        outputs.append(nnapi.Argument(1, len(pools[1]), size - (short and position == 0)))
        pools[1] += b"\xa5" * (size + -size % 4)
    return nnapi.Request(inputs, outputs, pools)


def tolerances(case, operand):
    """Android's (atol, rtol), except that int32 must be exact."""
    kind = operand["type"].removeprefix("TENSOR_")
    if kind.startswith("QUANT"):
        return 3 if kind.startswith("QUANT8") and "mobilenet" in case["name"] else 1, 0
    if not kind.startswith("FLOAT"):
        return 0, 0
    types = {x["type"] for graph in subgraphs(case) for x in graph["operands"]}
    if kind == "FLOAT16" or case["relaxed"] or "TENSOR_FLOAT16" in types:
        return 5 * 2**-10, 5 * 2**-10
    return 1e-5, 5 * 2**-23


def judge(case, outputs):
    for position, (actual, operand) in enumerate(zip(outputs, ports(case, "output"), strict=True)):
        expected = array(operand)
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), (
            f"output {position} is {actual.dtype}{list(actual.shape)}, "
            f"not {expected.dtype}{list(expected.shape)}"
        )
        if case["multinomial_tolerance"]:
            _judge_samples(case, actual)
        elif not operand["is_ignored"]:
            atol, rtol = tolerances(case, operand)
            actual, expected = actual.astype(float).ravel(), expected.astype(float).ravel()
            wrong = np.flatnonzero(~(np.abs(actual - expected) <= atol + rtol * np.abs(expected)))
            assert not wrong.size, (
                f"output {position} has {wrong.size} of {actual.size} elements wrong; "
                f"element {wrong[0]} is {actual[wrong[0]]}, not {expected[wrong[0]]}"
            )


def _judge_samples(case, samples):
    logits = array(ports(case, "input")[0]).astype(float)
    for row, drawn in zip(logits, samples, strict=True):
        weights = np.exp(row - row.max())
        shares = np.bincount(drawn, minlength=row.size) / drawn.size
        error = np.abs(shares - weights / weights.sum()).max()
        assert error <= case["multinomial_tolerance"], f"a class's share is off by {error}"


def _in_burst(prepared, request, measure):
    with prepared.burst() as burst:
        return burst.execute(request, measure=measure)


EXECUTORS = {
    "sync": lambda prepared, request, measure: prepared.execute(request, measure=measure),
    "async": lambda prepared, request, measure: prepared.submit(request, measure=measure).result(),
    "burst": _in_burst,
}


def _execute(case, prepared, executor, measure, short):
    asked, wanted = request(case, short=short), ports(case, "output")
    result = EXECUTORS[executor](prepared, asked, measure)
    status = nnapi.Status.OUTPUT_INSUFFICIENT_SIZE if short else nnapi.Status.NONE
    assert result.status == status, f"{executor} gave {result.status.name}: {result.message}"
    shapes = [
        nnapi.OutputShape(tuple(x["dimensions"]), not (short and position == 0))
        for position, x in enumerate(wanted)
    ]
    assert list(result.output_shapes) == shapes, f"{executor} gave {result.output_shapes}"
    if measure and not short:
        assert 0 <= result.timing.on_device <= result.timing.in_driver, result.timing
    else:
        assert result.timing is None, result.timing
    if not short:
        rooms = [asked.pools[1][x.offset : x.offset + x.length] for x in asked.outputs]
        found = zip(rooms, map(array, wanted), strict=True)
        judge(case, [np.frombuffer(room, like.dtype).reshape(like.shape) for room, like in found])


def _must_fail(case, options):
    """A model that has a loop is valid, and must run out of time."""
    is_endless = "WHILE" in operations(case)
    try:
        result = nnapi.prepare(build(case), **options).execute(request(case))
    except nnkiln.InvalidModel:
        if is_endless:
            raise
        return
    assert result.status != nnapi.Status.NONE, "it should have failed"
    assert (result.status == nnapi.Status.MISSED_DEADLINE_TRANSIENT) == is_endless, result


def check(case, *, matrix=True, **options):
    """Raises unless the case passes as native code. `options` are those of `nnapi.prepare`.

    The matrix is every executor, with timing off and on, on outputs that are specified,
    unspecified and one byte short. Without it, the case has one plain run.
    """
    if case["expect_failure"]:
        _must_fail(case, options)
        return
    prepared = nnapi.prepare(build(case), **options)
    if not matrix:
        _execute(case, prepared, "sync", False, False)
        return
    loose = nnapi.prepare(build(case, unspecified=True), **options)
    rounds = [(prepared, False), (loose, False)]
    if len(content(ports(case, "output")[0])) > 1:
        rounds.append((loose, True))
    for model, short in rounds:
        for executor in EXECUTORS:
            for measure in (False, True):
                _execute(case, model, executor, measure, short)


def check_unoptimised(case):
    """The front end alone, on the primitives' NumPy references."""
    inputs = {
        f"input{position}": array(x) if x["data"] else array({**x, "dimensions": [0]})
        for position, x in enumerate(ports(case, "input"))
    }
    outputs = support.run_unoptimised(build(case).to_bytes(), inputs)
    judge(case, outputs[: len(ports(case, "output"))])
