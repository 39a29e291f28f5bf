"""Published libraries, unedited, used as their own users use them.

Each job maps a few parameters to one number, and is differentiated, batched and compiled.
`make test-packages` installs the libraries and runs these. A missing one fails its tests.
"""

import numpy as np
from packages.ways import check, every_way


@every_way
def test_ambiance_drag_along_a_climb(way):
    from ambiance import Atmosphere

    def mean_drag(p):
        ceiling, mach, chord = p
        air = Atmosphere(ceiling * np.linspace(0.1, 1.0, 6))
        speed = mach * air.speed_of_sound
        reynolds = speed * chord / air.kinematic_viscosity
        return np.mean(0.5 * air.density * speed**2 * chord * 0.074 / reynolds**0.2)

    points = [[9500.0, 0.62, 3.1], [12400.0, 0.78, 4.2], [23000.0, 0.85, 2.4]]
    check(mean_drag, points, way)


def shaken(positions, size):
    """Three flattened copies of `positions`, each displaced at random."""
    flat = np.ravel(positions) + 1.0
    return flat + np.random.default_rng(0).normal(0.0, size, (3, flat.size))


TETRAHEDRON = np.array([[0, 0, 0], [1, 1, 0], [1, 0, 1], [0, 1, 1]]) / np.sqrt(2)


@every_way
def test_ase_lennard_jones_cluster(way):
    from ase import Atoms
    from ase.calculators.lj import LennardJones

    def energy(p):
        atoms = Atoms("Ar4", positions=p.reshape(4, 3))
        atoms.calc = LennardJones(sigma=3.4, epsilon=0.0104, rc=10.0)
        return atoms.get_potential_energy()

    check(energy, shaken(3.8 * TETRAHEDRON, 0.1), way)


@every_way
def test_ase_emt_copper_by_strain(way):
    from ase.build import bulk
    from ase.calculators.emt import EMT

    def energy(strain):
        atoms = bulk("Cu", "fcc", a=3.6)
        atoms.set_cell(atoms.cell[:] @ np.diag(1 + strain), scale_atoms=True)
        atoms.calc = EMT()
        return atoms.get_potential_energy()

    points = [[0.011, -0.02, 0.015], [0.03, 0.021, -0.012], [-0.025, 0.014, 0.022]]
    check(energy, points, way, step=1e-4)


@every_way
def test_fluids_pipe_pressure_drop(way):
    import fluids

    def pressure_drop(p):
        diameter, flow, roughness = p
        speed = flow / (np.pi / 4 * diameter**2)
        reynolds = fluids.Reynolds(V=speed, D=diameter, rho=998.0, mu=1e-3)
        friction = fluids.friction_factor(reynolds, eD=roughness / diameter)
        loss = fluids.K_from_f(fd=friction, L=120.0, D=diameter)
        loss += fluids.entrance_sharp() + fluids.exit_normal()
        loss += 2 * fluids.bend_rounded(Di=diameter, angle=90.0, fd=friction, rc=0.4)
        loss += fluids.contraction_sharp(Di1=0.2, Di2=diameter)
        return fluids.dP_from_K(loss, rho=998.0, V=speed)

    points = [[0.05, 0.004, 4.5e-5], [0.08, 0.011, 1.5e-4], [0.11, 0.02, 2.6e-4]]
    check(pressure_drop, points, way)


@every_way
def test_fluids_orifice_meter_flow(way):
    """The library finds the flow with a root finder of its own."""
    import fluids

    def mass_flow(p):
        bore, upstream, drop = p
        return fluids.differential_pressure_meter_solver(
            D=0.07366,
            D2=bore,
            P1=upstream,
            P2=upstream - drop,
            rho=999.1,
            mu=0.0011,
            k=1.33,
            meter_type="ISO 5167 orifice",
            taps="D",
        )

    points = [[0.05, 2.0e5, 1.7e4], [0.042, 3.1e5, 2.5e4], [0.033, 2.6e5, 0.9e4]]
    check(mass_flow, points, way)


def three_link_arm():
    """The first three links of a UR5, from the library's own examples."""
    frames = np.array(
        [
            [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0.089159], [0, 0, 0, 1]],
            [[0, 0, 1, 0.28], [0, 1, 0, 0.13585], [-1, 0, 0, 0], [0, 0, 0, 1]],
            [[1, 0, 0, 0], [0, 1, 0, -0.1197], [0, 0, 1, 0.395], [0, 0, 0, 1]],
            [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0.14225], [0, 0, 0, 1]],
        ]
    )
    inertias = np.array(
        [
            np.diag([0.010267, 0.010267, 0.00666, 3.7, 3.7, 3.7]),
            np.diag([0.22689, 0.22689, 0.0151074, 8.393, 8.393, 8.393]),
            np.diag([0.0494433, 0.0494433, 0.004095, 2.275, 2.275, 2.275]),
        ]
    )
    screws = np.array([[1, 0, 1, 0, 1, 0], [0, 1, 0, -0.089, 0, 0], [0, 1, 0, -0.089, 0, 0.425]]).T
    return frames, inertias, screws


@every_way
def test_modern_robotics_joint_torques(way):
    import modern_robotics as mr

    frames, inertias, screws = three_link_arm()

    def effort(p):
        torques = mr.InverseDynamics(
            p[:3], p[3:], [2.0, 1.5, 1.0], [0.0, 0.0, -9.8], np.ones(6), frames, inertias, screws
        )
        return torques @ torques

    points = [
        [0.1, 0.2, 0.3, 0.1, 0.2, 0.3],
        [0.7, -0.4, 1.1, 0.5, -0.3, 0.2],
        [-0.5, 0.9, 0.4, -0.2, 0.6, 1.0],
    ]
    check(effort, points, way)


@every_way
def test_pymap3d_radar_fix(way):
    import pymap3d

    def miss(p):
        latitude, longitude, height = pymap3d.aer2geodetic(p[0], p[1], p[2], 42.0, -82.0, 200.0)
        east, north, up = pymap3d.geodetic2enu(latitude, longitude, height, 42.1, -81.9, 3000.0)
        return np.sqrt(east**2 + north**2 + up**2)

    points = [[33.0, 12.0, 15000.0], [51.0, 25.0, 9000.0], [140.0, 7.0, 22000.0]]
    check(miss, points, way, step=1e-5)


@every_way
def test_tmm_coating_reflectance(way):
    import tmm

    def reflectance(p):
        indices = [1.0, 1.38, p[2] + 0.01j, 1.52]
        thicknesses = [np.inf, p[0], p[1], np.inf]
        return np.mean(
            [
                tmm.coh_tmm("s", indices, thicknesses, 0.2, light)["R"]
                for light in (450.0, 550.0, 650.0)
            ]
        )

    points = [[95.0, 120.0, 2.1], [110.0, 60.0, 1.9], [80.0, 140.0, 2.3]]
    check(reflectance, points, way)


@every_way
def test_pykalman_log_likelihood(way):
    from pykalman import KalmanFilter

    readings = np.cumsum(np.random.default_rng(0).normal(0.5, 0.4, 10))

    def log_likelihood(p):
        model = KalmanFilter(
            transition_matrices=[[1.0, 1.0], [0.0, p[0]]],
            observation_matrices=[[1.0, 0.0]],
            transition_covariance=p[1] * np.eye(2),
            observation_covariance=[[p[2]]],
        )
        return model.loglikelihood(readings)

    points = [[0.9, 0.1, 0.5], [0.7, 0.05, 0.2], [0.95, 0.3, 1.1]]
    check(log_likelihood, points, way)


@every_way
def test_scikit_fem_poisson_compliance(way):
    import skfem
    from skfem.helpers import dot, grad

    basis = skfem.Basis(skfem.MeshTri().refined(2), skfem.ElementTriP1())

    def compliance(p):
        @skfem.BilinearForm
        def stiffness(u, v, w):
            return (p[0] + p[1] * w.x[0] ** 2) * dot(grad(u), grad(v))

        @skfem.LinearForm
        def load(v, w):
            return np.exp(-p[2] * w.x[1]) * v

        matrix, forces = stiffness.assemble(basis), load.assemble(basis)
        return forces @ skfem.solve(*skfem.condense(matrix, forces, D=basis.get_dofs()))

    points = [[1.2, 0.5, 0.8], [0.7, 1.4, 1.5], [2.0, 0.3, 0.4]]
    check(compliance, points, way)
