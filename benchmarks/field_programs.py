"""Ten programs from ten fields, in plain NumPy and Python, with no thought of any compiler.

Each returns a number and is differentiated by its first argument. ``arguments(name, size)`` gives
the arguments: a size of 1 is a real run, and a smaller one has fewer steps.
"""

import itertools
import math
from dataclasses import dataclass

import numpy as np

VELOCITIES = np.array(
    [(0, 0), (1, 0), (0, 1), (-1, 0), (0, -1), (1, 1), (-1, 1), (-1, -1), (1, -1)]
)
WEIGHTS = np.array([4 / 9, *[1 / 9] * 4, *[1 / 36] * 4])
OPPOSITE = [0, 3, 4, 1, 2, 7, 8, 5, 6]


def lattice_boltzmann(p, solid, steps):
    tau, force = p
    f = np.ones((9, *solid.shape)) * WEIGHTS[:, None, None]
    for _ in range(steps):
        density = f.sum(axis=0)
        ux = np.einsum("i,ijk->jk", VELOCITIES[:, 0], f) / density + tau * force
        uy = np.einsum("i,ijk->jk", VELOCITIES[:, 1], f) / density
        for i, (cx, cy) in enumerate(VELOCITIES):
            cu = 3 * (cx * ux + cy * uy)
            settled = density * WEIGHTS[i] * (1 + cu + cu**2 / 2 - 1.5 * (ux**2 + uy**2))
            f[i] += (settled - f[i]) / tau
        f[:, solid] = f[OPPOSITE][:, solid]
        for i, (cx, cy) in enumerate(VELOCITIES):
            f[i] = np.roll(f[i], (cx, cy), axis=(0, 1))
    return np.mean(f[1] - f[3])


def ising_sampler(p, side, sweeps, rng):
    coupling, field = p
    spins, energies = np.ones((side, side), dtype=int), []
    for sweep in range(sweeps):
        for _ in range(side * side):
            i, j = rng.integers(side, size=2)
            around = spins[(i + 1) % side, j] + spins[i - 1, j]
            around += spins[i, (j + 1) % side] + spins[i, j - 1]
            cost = 2 * spins[i, j] * (coupling * around + field)
            if cost <= 0 or rng.random() < math.exp(-cost):
                spins[i, j] *= -1
        if sweep % 5 == 0:
            bonds = spins * (np.roll(spins, 1, 0) + np.roll(spins, 1, 1))
            energies.append(-coupling * bonds.mean() - field * spins.mean())
    return np.mean(energies)


def hidden_markov_model(logits, emission, observed):
    transition = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    belief, log_likelihood = None, 0
    for symbol in observed:
        if belief is None:
            belief = emission[:, symbol] / len(logits)
        else:
            belief = (belief @ transition) * emission[:, symbol]
        log_likelihood += np.log(belief.sum())
        belief /= belief.sum()
    return log_likelihood / len(observed)


class Neurons:
    def __init__(self, weights):
        self.weights, self.voltage = weights, np.zeros(len(weights))
        self.current, self.resting = np.zeros(len(weights)), np.zeros(len(weights), dtype=int)

    def step(self, drive):
        self.current *= 0.9
        for n in range(len(self.voltage)):
            if self.resting[n] > 0:
                self.resting[n] -= 1
                continue
            self.voltage[n] += 0.05 * (drive[n] + self.current[n] - self.voltage[n])
            if self.voltage[n] > 1:
                self.voltage[n], self.resting[n] = 0.0, 4
                self.current += self.weights[n]


def spiking_network(weights, drive, steps):
    network, total = Neurons(weights), 0.0
    for _ in range(steps):
        network.step(drive)
        total += network.voltage.mean()
    return total / steps


def finite_elements(conductivity, points, triangles, fixed):
    stiffness, load = np.zeros((len(points), len(points))), np.zeros(len(points))
    for k, corners in zip(conductivity, triangles, strict=True):
        jacobian = (points[corners[1:]] - points[corners[0]]).T
        area = abs(np.linalg.det(jacobian)) / 2
        slopes = np.array([[-1.0, -1], [1, 0], [0, 1]]) @ np.linalg.inv(jacobian)
        stiffness[np.ix_(corners, corners)] += k * area * slopes @ slopes.T
        load[corners] += area / 3
    for node in fixed:
        stiffness[node, :], load[node] = 0, 0
        stiffness[node, node] = 1
    return load @ np.linalg.solve(stiffness, load)


@dataclass
class Sphere:
    centre: np.ndarray
    radius: float

    def distance_along(self, origin, direction):
        offset = origin - self.centre
        b = offset @ direction
        discriminant = b * b - offset @ offset + self.radius**2
        if discriminant < 0:
            return None
        distance = -b - math.sqrt(discriminant)
        return distance if distance > 1e-6 else None


def ray_tracer(scene, side):
    spheres = [Sphere(row[:3], row[3]) for row in scene]
    image, light = np.zeros((side, side)), np.array([0.6, 0.64, -0.48])
    for row, column in itertools.product(range(side), range(side)):
        origin, direction = np.zeros(3), np.array([column / side - 0.5, 0.5 - row / side, 1.0])
        direction /= np.linalg.norm(direction)
        for bounce in range(3):
            nearest, centre = math.inf, np.zeros(3)
            for sphere in spheres:
                distance = sphere.distance_along(origin, direction)
                if distance is not None and distance < nearest:
                    nearest, centre = distance, sphere.centre
            if nearest == math.inf:
                break
            origin = origin + nearest * direction
            normal = (origin - centre) / np.linalg.norm(origin - centre)
            image[row, column] += 0.5**bounce * max(normal @ light, 0.0) ** 2
            direction = direction - 2 * (direction @ normal) * normal
    return image.mean()


def stochastic_epidemic(rates, people, rng):
    infection, recovery = rates
    t, well, ill = 0.0, people - 20, 20
    times, cases = [0.0], [ill]
    while ill > 0:
        catching, healing = infection * well * ill / people, recovery * ill
        t += rng.exponential(1 / (catching + healing))
        if rng.random() * (catching + healing) < catching:
            well, ill = well - 1, ill + 1
        else:
            ill -= 1
        times.append(t)
        cases.append(ill)
    return np.sum(np.diff(np.array(times)) * np.array(cases)[:-1]) / people


def american_option(p, levels):
    spot, volatility, rate = p
    up = math.exp(volatility / math.sqrt(levels))
    growth = math.exp(rate / levels)
    odds = (growth - 1 / up) / (up - 1 / up)
    prices = spot * up ** np.arange(levels, -levels - 1, -2)
    values = np.maximum(100 - prices, 0)
    for level in range(levels, 0, -1):
        prices[:level] /= up
        held = (odds * values[:level] + (1 - odds) * values[1 : level + 1]) / growth
        values[:level] = np.maximum(held, 100 - prices[:level])
    return values[0]


def sequence_alignment(scores, first, second, gap):
    table = np.zeros((len(first) + 1, len(second) + 1))
    best = 0.0
    for i in range(1, len(first) + 1):
        for j in range(1, len(second) + 1):
            matched = table[i - 1, j - 1] + scores[first[i - 1], second[j - 1]]
            table[i, j] = max(0, matched, table[i - 1, j] - gap, table[i, j - 1] - gap)
            if table[i, j] > best:
                best = table[i, j]
    return best


def accelerations(positions, masses):
    found = np.zeros_like(positions)
    for i in range(len(masses)):
        for j in range(i + 1, len(masses)):
            apart = positions[j] - positions[i]
            pull = apart / (np.dot(apart, apart) + 0.05) ** 1.5
            found[i] += masses[j] * pull
            found[j] -= masses[i] * pull
    return found


def star_cluster(masses, positions, steps):
    velocities, radii = np.zeros_like(positions), []
    for step in range(steps):
        velocities = velocities + 0.002 * accelerations(positions, masses)
        positions = positions + 0.002 * velocities
        if step % 10 == 0:
            radii.append(np.sqrt(np.mean(positions**2)))
    return sum(radii) / len(radii)


def _mesh(side):
    points = np.array(list(np.ndindex(side, side))) / (side - 1)
    corners = [i * side + j for i, j in np.ndindex(side - 1, side - 1)]
    triangles = [(n, n + step, n + side + 1) for n in corners for step in (1, side)]
    return points, np.array(triangles), np.flatnonzero(np.any(points % 1 == 0, axis=1))


def arguments(name, size=1.0):
    rng = np.random.default_rng(0)

    def n(full, power=1):
        return max(round(full * size ** (1 / power)), 12)

    match name:
        case "lattice_boltzmann":
            x, y = np.ogrid[: n(100, 4), : n(40, 4)]
            return np.array([0.8, 1e-4]), (x - 8) ** 2 + (y - 6) ** 2 < 10, n(1000, 2)
        case "ising_sampler":
            return np.array([0.4, 0.01]), n(32, 4), n(300, 2), rng
        case "hidden_markov_model":
            return (
                rng.normal(size=(8, 8)),
                rng.dirichlet([1] * 5, 8),
                rng.integers(5, size=n(200_000)),
            )
        case "spiking_network":
            return (
                rng.normal(0, 0.1, (n(200, 3),) * 2),
                rng.uniform(0.9, 1.6, n(200, 3)),
                n(3000, 2),
            )
        case "finite_elements":
            points, triangles, fixed = _mesh(n(40, 3))
            return rng.uniform(1, 2, len(triangles)), points, triangles, fixed
        case "ray_tracer":
            return np.array([[0, 0, 4, 1], [1.3, 0.9, 3.4, 0.5], [-1, -1, 3, 0.4]]), n(300, 2)
        case "stochastic_epidemic":
            return np.array([1.0, 0.3]), n(100_000), rng
        case "american_option":
            return np.array([97.0, 0.25, 0.04]), n(5000, 2)
        case "sequence_alignment":
            first, second = rng.integers(4, size=(2, n(1000, 2)))
            return 3 * np.eye(4) - rng.uniform(0.9, 1.1, (4, 4)), first, second, 1.7
        case "star_cluster":
            return rng.uniform(0.5, 1, n(40, 4)), rng.normal(size=(n(40, 4), 3)), n(400, 2)
    raise KeyError(name)


PROGRAMS = [
    *(lattice_boltzmann, ising_sampler, hidden_markov_model, spiking_network, finite_elements),
    *(ray_tracer, stochastic_epidemic, american_option, sequence_alignment, star_cluster),
]
