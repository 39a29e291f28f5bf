"""Other people's packages, at the zero, the identity and equal arguments, where people start."""

import numpy as np
import pytest

import functrans as ft


def loan(p):
    return pytest.importorskip("numpy_financial").pmt(p[0], 120, 1e5 + p[1])


def home_pose(angles):
    screws = np.array([[0, 0, 1, 0, 0, 0], [0, 1, 0, -0.3, 0, 0.5], [1, 0, 0, 0, 0.4, 0]], float).T
    home = np.eye(4) + np.outer([0.8, 0.1, 0.3, 0], [0, 0, 0, 1])
    pose = pytest.importorskip("modern_robotics").FKinSpace(home, screws, angles)
    return pose[:3, 3] @ [1, 2, 3]


def route_from_the_equator(p):
    geodesic = pytest.importorskip("geographiclib.geodesic").Geodesic.WGS84
    return geodesic.Inverse(p[0], p[1], 30.0, 40.0)["s12"]


def no_rotation(p):
    quaternions = pytest.importorskip("transforms3d.quaternions")
    return np.sum(quaternions.qexp(np.array([0, *p])) * [1, 2, 3, 4])


def balanced_exchanger(p):
    return pytest.importorskip("ht").effectiveness_from_NTU(2 + p[0], 1 + p[1], "counterflow")


CASES = {
    loan: 2,
    home_pose: 3,
    route_from_the_equator: 2,
    no_rotation: 3,
    balanced_exchanger: 2,
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("way", [lambda f: f, ft.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("f", CASES)
def test_the_slope_is_the_functions_own(f, way):
    zero, steps = np.zeros(CASES[f]), 1e-4 * np.eye(CASES[f])
    # From below, since an exchanger's ratio of capacities may not exceed one.
    expected = [np.dot([25, -48, 36, -16, 3], [f(-n * h) for n in range(5)]) / 12e-4 for h in steps]
    found = way(ft.grad(f))(zero)
    np.testing.assert_allclose(found, expected, 1e-4, 1e-5 * np.max(np.abs(expected)))
