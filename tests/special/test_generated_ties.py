"""No program of the generator's gets a wrong slope, and no true kink is refused."""

import os

import numpy as np
import pytest
from special.disguises import case

import functrans as ft

WAYS = {
    "grad": ft.grad,
    "jacfwd": ft.jacfwd,
    "jit_grad": lambda f: ft.jit(ft.grad(f)),
    "jit_jacfwd": lambda f: ft.jit(ft.jacfwd(f)),
}
pytestmark = pytest.mark.filterwarnings("ignore:.*encountered in:RuntimeWarning")


def outcome(seed, way):
    program = case(seed)
    try:
        found = WAYS[way](program.function)(program.point)
    except ft.SpecialPointError:
        return program.kind, "refused"
    if not np.all(np.isfinite(found)):
        return program.kind, "refused"
    slack = 1e-5 * (np.max(abs(program.slope)) + 1 / (abs(program.point[0]) or 1))
    low, high = (program.low, program.high) if program.kind == "mixed" else [program.slope] * 2
    is_right = np.all((low - slack <= found) & (found <= high + slack))
    return program.kind, "right" if is_right else f"{found} for {program.slope}"


def run(seeds, way):
    outcomes = {seed: outcome(seed, way) for seed in seeds}
    assert {k: x for k, x in outcomes.items() if x[1] not in ("right", "refused")} == {}
    assert ("kinked", "refused") not in outcomes.values()
    smooth = [fate == "right" for kind, fate in outcomes.values() if kind == "smooth"]
    assert np.mean(smooth) >= 0.9


@pytest.mark.parametrize("way", WAYS)
def test_generated_programs(way):
    count = int(os.environ.get("FUNCTRANS_SPECIAL_PROGRAMS", 150))
    run(range(count // 15 if "jit" in way else count), way)
