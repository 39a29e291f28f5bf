"""A damaged file is refused, or else gives a graph that stays inside its arrays."""

import copy
import hashlib
import json
import os
import pickle
import random
import struct
from pathlib import Path

import numpy as np
import pytest
from graph.fixtures import version1
from numpy.lib.array_utils import byte_bounds

import functrans as ft

WHOLE = (Path(version1.__file__).with_suffix(".ftgraph")).read_bytes()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "f.ftgraph"


# These two follow the documented format, and share no code with the package.
def unpack(raw):
    (length,) = struct.unpack_from("<Q", raw, 16)
    return json.loads(raw[64 : 64 + length]), raw[64 + length :]


def pack(description, data, version=1):
    text = description if type(description) is bytes else json.dumps(description).encode()
    head = b"\x89FTGRAPH\r\n\x1a\n" + struct.pack("<IQQ", version, len(text), len(data))
    return head + hashlib.sha256(head + text + data).digest() + text + data


def load(path, raw, **options):
    path.write_bytes(raw)
    return ft.load_graph(path, **options)


REFUSALS = {
    "not a saved graph": [b"", b"\x93NUMPY" * 20, pickle.dumps([1])],
    "truncated": [WHOLE[:5], WHOLE[:40], WHOLE[:-1], WHOLE[:16] + b"\xff" * 8 + WHOLE[24:]],
    "should have": [WHOLE + b"\0"],
    "checksum": [WHOLE[:-1] + b"\1"],
    "format version 3": [pack(*unpack(WHOLE), version=3)],
    "corrupt": [pack(text, b"") for text in (b"[" * 100_000, b"{}", b"\xff")],
    "do not fill": [pack(unpack(WHOLE)[0], unpack(WHOLE)[1] + bytes(16))],
}


@pytest.mark.parametrize("reason", REFUSALS)
def test_a_bad_file_is_refused_with_the_reason(path, reason):
    for raw in REFUSALS[reason]:
        with pytest.raises(ft.GraphFileError, match=reason):
            load(path, raw)


def test_a_file_over_the_limit_is_refused(path):
    load(path, WHOLE, max_bytes=len(WHOLE))
    with pytest.raises(ft.GraphFileError, match="over the limit of max_bytes"):
        load(path, WHOLE, max_bytes=len(WHOLE) - 1)


def test_a_pipe_is_neither_waited_for_nor_replaced(path):
    os.mkfifo(path)
    with pytest.raises(ft.GraphFileError, match="not a saved graph"):
        ft.load_graph(path)
    with pytest.raises(ft.GraphFileError, match="not a regular file"):
        ft.make_fx(np.sin)(1.0).save(path)


def places(tree):
    """Each container in some JSON, with each of its keys."""
    keys = tree if type(tree) is dict else range(len(tree)) if type(tree) is list else ()
    for key in keys:
        yield tree, key
        yield from places(tree[key])


def described(path, f, *args):
    ft.make_fx(f)(*args).save(path)
    return unpack(path.read_bytes())


def write_row(x, y):
    x[1] = y[1]


# Each is traced on a 3 by 4 array, and on a 3 by 4 array with gaps between its rows.
DAMAGE = [
    (lambda x, y: x[1] * 2, "key", [3], "slice cannot apply"),
    (write_row, "key", [-4], "cannot apply"),
    (lambda x, y: x[np.array([0, 1])], "axes", [2], "take cannot apply"),
    (lambda x, y: x.T * 2, "axes", [1, 1], "transpose cannot apply"),
    (lambda x, y: x.flatten() * 2, "shape", [13], "reshape cannot apply"),
    (lambda x, y: x.sum(0), "axes", [0, 2], "sum cannot apply"),
    (lambda x, y: np.concatenate([x, y[:2]]), "axis", 1, "concatenate cannot apply"),
    (lambda x, y: ft.scan(lambda c, r: (c + r, c), x[0], y), "length", 4, "scan cannot apply"),
    (lambda x, y: x + y, "results", [["float64", [3, 5]]], "results of add"),
    (lambda x, y: x + y, "operands", [0, 2], "an index below 2"),
    (lambda x, y: x + y, "inputs", [["float64", [2**40, 2**40]]], "at most 2..48"),
    (lambda x, y: x + y, "op", "call", "no op named"),
    (write_row, "op", "matmul", "unknown parameter"),
    (write_row, "writes", [{"argument": 2, "output": 0}], "no traced argument"),
    (lambda x, y: x * 2 if x[0, 0] else y, "class", "SystemExit", "one of"),
    (lambda x, y: x * np.eye(3, 4), "stored", [3, 2], "broadcast"),
]


@pytest.mark.parametrize(("f", "field", "value", "reason"), DAMAGE)
def test_damage_behind_a_valid_checksum_is_refused(path, f, field, value, reason):
    description, data = described(path, f, np.ones((3, 4)), np.ones((3, 5))[:, :4])
    load(path, pack(description, data))
    next(tree for tree, key in places(description) if key == field)[field] = value
    with pytest.raises(ft.GraphFileError, match=reason):
        load(path, pack(description, data))


def test_a_program_that_overwrites_its_input_is_refused(path):
    description, data = described(path, write_row, np.ones((3, 4)), np.ones((3, 4)))
    next(n for n in description["program"]["nodes"] if n["op"] == "put")["operands"][0] = 0
    with pytest.raises(ft.GraphFileError, match="consumes an input"):
        load(path, pack(description, data))


def test_a_boolean_that_is_no_bit_is_refused(path):
    description, data = described(path, lambda x: x & np.array([True, False]), np.True_)
    with pytest.raises(ft.GraphFileError, match="neither 0 nor 1"):
        load(path, pack(description, b"\2" + data[1:]))


def windows(x):
    return np.lib.stride_tricks.sliding_window_view(x, 2, 1)


def shared(x):
    y = x * 2
    return y[1:], y


@pytest.mark.parametrize(
    ("f", "part", "change", "reason"),
    [
        (windows, "region", {"offset": -1}, "outside its array"),
        (windows, "region", {"strides": [6, 1, 1]}, "outside its array"),
        (windows, "region", {"strides": [4, 1, 1]}, "outside its array"),  # into a gap
        (windows, "base", {"strides": [50, 1]}, "relies on strides"),
        (shared, "region", {"offset": 5}, "outside its array"),
        (shared, "base", {"strides": [8, 2]}, "relies on strides"),
        (shared, "base", {"shape": [30, 4]}, "does not fit"),
        (lambda x: x[1], "steps", {"key": [3]}, "out of bounds"),
        (lambda x: x[1], "steps", {"shape": [5]}, "do not lead"),
        (lambda x: x[x.argmax() % 3], "axes", {"shape": [4]}, "outside its array"),
    ],
)
def test_a_view_that_could_leave_its_array_is_refused(path, f, part, change, reason):
    description, data = described(path, f, np.ones((3, 5))[:, :4])
    next(tree[key] for tree, key in places(description["results"]) if key == part).update(change)
    with pytest.raises(ft.GraphFileError, match=reason):
        load(path, pack(description, data))


def test_any_change_of_raw_bytes_is_refused(path):
    rng = random.Random(0)
    for at in [*range(64), *rng.sample(range(len(WHOLE)), 200)]:
        changed = WHOLE[:at] + bytes([WHOLE[at] ^ rng.randrange(1, 256)]) + WHOLE[at + 1 :]
        for raw in (changed, WHOLE[:at], WHOLE[:at] + WHOLE[at + 1 :]):
            with pytest.raises(ft.GraphFileError):
                load(path, raw)


ODD = [None, True, -1, 0, 2**62, 2**64, 0.5, float("nan"), "", "int8", [], [0], [[]], {}]


def mutants(description, count):
    rng, text = random.Random(1), json.dumps(description)
    for _ in range(count):
        found = list(places(mutant := json.loads(text)))
        (tree, key), (other, other_key) = rng.sample(found, 2)
        if type(tree[key]) is int and rng.random() < 0.8:
            tree[key] += rng.choice([-3, -1, 1, 2, 7])
        elif rng.random() < 0.2:
            del tree[key]
        else:
            tree[key] = copy.deepcopy(rng.choice([other[other_key], rng.choice(ODD)]))
        yield mutant


def graphs_among(path, files):
    for raw in files:
        try:
            yield load(path, raw)
        except ft.GraphFileError:
            continue


def test_a_changed_description_gives_a_refusal_or_a_graph(path):
    description, data = unpack(WHOLE)
    graphs = list(graphs_among(path, (pack(x, data) for x in mutants(description, 300))))
    assert 10 < len(graphs) < 150
    assert all("def " in str(graph) for graph in graphs)


def addressing(x, row):
    x[1:, ::2] += x.T[:3, :5].sum(0)[:, None]
    y = np.concatenate([x[np.array([4, 0])], x[row][None] * 2])
    return y, y.T[1:], x[2:, 1], x.reshape(-1)[3:20:4], x[row]


def allocation(x):
    return x if x.base is None else allocation(x.base)


def test_a_changed_graph_that_opens_stays_inside_its_arrays(path):
    description, data = described(path, addressing, np.ones((6, 8)), 1)
    description["lines"] = description["lines"][:1]  # changes there would be wasted
    for node in description["program"]["nodes"]:
        node["line"] = 0
    ran = 0
    for graph in graphs_among(path, (pack(x, data) for x in mutants(description, 600))):
        memory = np.full((18, 8), np.nan)
        memory[6:12] = 1
        try:
            out = ft.jit(graph)(memory[6:12], 1)
        except (ft.GraphMismatchError, IndexError):
            continue
        ran += 1
        assert np.isnan(memory[:6]).all()
        assert np.isnan(memory[12:]).all()
        for x in ft.tree.leaves(out):
            assert np.isfinite(x).all()
            owner = memory[6:12] if allocation(x) is memory else allocation(x)
            (low, high), (start, stop) = byte_bounds(owner), byte_bounds(x)
            assert low <= start <= stop <= high
    assert ran > 20
