"""Research idioms written against plain NumPy. Each takes a vector of three and gives a scalar."""

import cmath
import collections
import contextlib
import copy
import dataclasses
import functools
import math
import statistics
from math import sin
from typing import ClassVar

import numpy as np
import scipy.sparse
from numpy import array, zeros

START = np.linspace(0.0, 1.0, 3)
TABLE = np.arange(12.0).reshape(4, 3) ** 1.5
LAPLACIAN = scipy.sparse.diags_array([1.0, -2.0, 1.0], offsets=[-1, 0, 1], shape=(3, 3)).tocsr()
IDIOMS = []


def idiom(function):
    IDIOMS.append(function)
    return function


@idiom
def constructors_then_assignment(x):
    made = [zeros(3), np.ones(3), np.empty(3), np.ndarray(3), np.full(3, 2.0), np.eye(3)[0]]
    made += [np.arange(3.0), np.linspace(0, 1, 3), np.zeros_like(START), np.ndarray((3,), float)]
    for n, buffer in enumerate(made):
        buffer[:] = n * x
    return sum(buffer @ x for buffer in made)


@idiom
def nested_lists(x):
    c, s = np.cos(x[0]), sin(x[1])
    turn = array([[c, -s, 0], [s, c, 0], [0, 0, 1]])
    return np.sum([np.asarray(x) @ turn, np.array(x, dtype=float)]) + np.mean([c, s, 1])


@idiom
def fresh_arrays_made_from_constants(x):
    made = [START.copy(), 2 * START, -START, START.astype(float), START[[2, 1, 0]], np.sin(START)]
    made += [copy.copy(START), copy.deepcopy(START), TABLE.sum(0), (START + 1)[::-1], abs(START)]
    made += [LAPLACIAN @ START, LAPLACIAN.toarray()[1], np.random.default_rng(0).normal(size=3)]
    total = 0
    total += START
    for buffer in [*made, total]:
        buffer[1] *= x[0]
        buffer += x
    return sum(buffer @ buffer for buffer in [*made, total])


@idiom
def arrays_inside_copied_objects(x):
    state = copy.deepcopy({"u": START, "again": [START]})
    state["u"][0] = x[0] ** 2
    u, v = np.meshgrid(START, START)
    u[0] = x
    return state["again"][0] @ x + np.sum(u * v * u)


@idiom
def the_math_module(x):
    a, b, c = x
    return math.fsum(
        [
            math.sqrt(a) * math.exp(-b) + math.log(c) + math.log(c + 1, 3) + math.pow(a, b),
            math.atan2(a, b) + math.hypot(a, b, c) + math.dist(x, START) + math.prod(x),
            math.tanh(a)
            + math.acos(b / 2)
            + math.degrees(c)
            + math.fabs(-a)
            + math.copysign(a, -b),
            math.erf(a)
            + math.gamma(b)
            + math.lgamma(c)
            + math.floor(10 * a) * b
            + math.fmod(7 * a, b),
            math.remainder(70 * a, math.tau) + math.remainder(-7 * c, b),
            abs(cmath.exp(complex(a, b)) + 1) + cmath.phase(a + 1j * c) + float(a) * np.float64(b),
        ]
    )


@idiom
def built_in_functions(x):
    a, b, c = (float(item) for item in x)
    return max(a, b) * min(x) + max([c, 1.0, 0]) + abs(a - 3) + sum(x) + round(10 * c) * pow(a, 2)


@idiom
def type_tests(x):
    assert isinstance(x, np.ndarray) and type(x) is np.ndarray and not np.isscalar(x)
    assert isinstance(x[0], float) and np.isscalar(x[0]) and type(float(x[0])) is float
    assert isinstance(int(x[0]), int) and not isinstance(x[0], np.ndarray)
    return x @ x


@idiom
def constants_at_computed_indices(x):
    row = int(2 * x[0])
    return TABLE[row] @ x + TABLE[row, np.argmax(x)] * x[1] + TABLE.dot(x).sum()


@idiom
def sparse_products(x):
    old = scipy.sparse.csr_matrix((np.ones(2), (np.arange(2), np.arange(2))), shape=(2, 3))
    return x @ (LAPLACIAN @ x) + (old * x).sum() + (x @ LAPLACIAN) @ LAPLACIAN.dot(x)


@idiom
def callbacks(x):
    def pair(value):
        return np.array([value, math.cos(value)])

    first, second = (lambda v: math.sin(v)), (lambda v: math.cos(v))
    total = functools.reduce(lambda a, b: np.array([a[0] * b[1], b[0]]), map(pair, x))
    total += functools.partial(pair, x[0])() + sum(pair(v) for v in x)
    return total.sum() + first(x[0]) - second(x[0]) + np.fromiter(map(first, x), float)[2]


@idiom
def numpys_own_callbacks(x):
    rows = np.apply_along_axis(lambda row: array([math.sin(row @ x), 1]), 1, np.eye(3) * x)
    return rows.sum() + np.vectorize(lambda v: math.exp(v))(x).sum() + np.r_[x, 1, x[0]][-1]


@idiom
def polynomial_classes_and_queues(x):
    window = collections.deque(x, maxlen=2)
    series = np.polynomial.legendre.legval(x[1], [1, 2, 3]) + np.polynomial.Polynomial([1, 2])(x[0])
    return series * np.polynomial.chebyshev.chebval(0.3, x) + np.mean(window)


@idiom
def progress_reports(x):
    print("%d%% done: %.3f" % (50, x[0]), f"{x[1]:.2e}", x)  # noqa: UP031
    return x @ x


@idiom
def local_imports(x):
    import numpy
    from scipy.special import expit, logsumexp

    buffer = numpy.zeros(2)
    buffer[0] = logsumexp(x)
    return expit(buffer).sum()


def logged(function):
    @functools.wraps(function)
    def wrapper(*args):
        return function(*args)

    return wrapper


class Body:
    maker = staticmethod(np.zeros)
    rules: ClassVar = {"spin": math.sin}

    def __init__(self, angle):
        self.__place = self.maker(2)
        self.__place[0] = self.rules["spin"](angle)

    @property
    def place(self):
        return np.array([self.__place[0], math.cos(self.__place[1])])

    @place.setter
    def place(self, new):
        self.__place = np.array([new[1], new[0]])

    @functools.cached_property
    def weight(self):
        return math.exp(self.__place[0])

    @classmethod
    def at(cls, angle):
        return cls(float(angle))

    @logged
    def __call__(self, t):
        return math.sin(t * self.place[0])

    def __getitem__(self, n):
        return float(self.place[n])

    def __add__(self, other):
        return Body(math.hypot(self[0], other[0]))

    def __rmul__(self, factor):
        return Body(math.sqrt(factor * self.weight))

    def __neg__(self):
        return Body(-math.exp(self[0]))


class Rocket(Body):
    def __init__(self, angle):
        super().__init__(math.tan(angle / 2))


@idiom
def classes(x):
    body, rocket = Body.at(x[0]), Rocket(x[1])
    body.place = x
    body += -(x[2] * rocket)
    return body(x[2]) + rocket[0] + body.place.sum()


@dataclasses.dataclass
class Filter:
    gain: float
    scale: dataclasses.InitVar[float] = 2.0
    state: np.ndarray = dataclasses.field(default_factory=lambda: np.ones(2))

    def __post_init__(self, scale):
        self.matrix = np.array([[1, scale * self.gain], [0, 1]])


Point = collections.namedtuple("Point", "x y")


@idiom
def dataclasses_and_namedtuples(x):
    kalman, point = Filter(x[0]), Point(x[1], x[2])
    kalman.state[:] = point
    return (kalman.matrix @ kalman.state) @ kalman.state


@idiom
def generators_and_match(x):
    def steps():
        for value in x:
            yield math.exp(value)

    match {"kind": Point(1, 2)}:
        case {"kind": Point(x=1)} if len(x) > 0:
            return sum(steps())
    return 0.0


class Layer:
    def __init__(self, weight):
        self.weight = weight

    def __call__(self, signal):
        return math.tanh(self.weight * signal)


@idiom
def callable_objects_and_dtypes_are_data_too(x):
    layers = [Layer(weight) for weight in x]
    penalty = sum(map(lambda layer: getattr(layer, "weight", 0.0) ** 2, layers))  # noqa: C417
    first = min(Layer(1.0), Layer(2.0), key=lambda layer: layer.weight)
    ramp = np.fromfunction(lambda i: i / 2, (3,), dtype=np.float64)
    out = functools.reduce(lambda signal, layer: layer(signal), layers, 1.0)
    return out + penalty + first.weight * ramp @ x


class Vector:
    def __init__(self, a, b):
        self.a, self.b = float(a), float(b)

    def __add__(self, other):
        return Vector(self.a + other.a, self.b + other.b)

    def __radd__(self, zero):
        return self

    def __abs__(self):
        return math.hypot(self.a, self.b)

    def __float__(self):
        return math.exp(self.a)

    def __lt__(self, other):
        return abs(self) < abs(other)

    def __iter__(self):
        yield math.sin(self.a)
        yield math.cos(self.b)


@idiom
def special_methods_that_python_calls(x):
    v = sum(Vector(item, item**2) for item in x)
    a, b = v
    total = a * b + abs(v) + float(v) + math.hypot(*v) + sum(v) + sum([c**2 for c in v])
    for n, c in enumerate(v):
        total += n * c
    return total + (v < Vector(9, x[0])) * x[1] + (v > Vector(9, x[0])) * x[2]


@idiom
def augmented_attributes_and_items(x):
    layer, places, sums = Layer(0), [Vector(1, 2)], collections.defaultdict(float)
    layer.weight += START
    layer.weight[0] = x[0]
    places[0] += Vector(x[1], x[2])
    sums["force"] += START
    sums["force"] *= x
    return layer.weight @ x + abs(places[0]) + sums["force"] @ x


class Probe(Body):
    @property
    def place(self):
        return 2 * super().place

    def __enter__(self):
        self.readings = np.zeros(2)
        return self

    def __exit__(self, *error):
        self.total = math.fsum(self.readings)


@contextlib.contextmanager
def growth(rate):
    yield math.exp(rate)


@idiom
def context_managers_and_inherited_properties(x):
    with Probe(x[0]) as probe, growth(x[1]) as factor, np.printoptions(precision=2):
        probe.readings[:] = factor * getattr(probe, "place")  # noqa: B009
    return probe.total * dataclasses.replace(Filter(1.0), gain=x[2], scale=3.0).matrix[0, 1]


@idiom
def fresh_arrays_in_named_tuples_and_lists(x):
    values, vectors = np.linalg.eigh(TABLE.T @ TABLE / 100)
    (made,) = list(map(np.sqrt, [START]))
    values[0], vectors[0], made[1] = x[0], x, x[1]
    return values @ vectors @ made + sum(i * v for (i, _), v in np.ndenumerate(vectors))


@idiom
def python_bools(x):
    a = float(x[0])
    count = math.isfinite(a) + math.isfinite(a) + (math.isclose(a, a) + math.isclose(a, a))
    flags = ((a < 9) is True) + (math.isnan(a) is False) + ((a < 9) is not False)
    return count * statistics.fmean(x) + flags * x[1] + ((x[0] < 9) is True) * x[2]


class Settings:
    def __setattr__(self, name, value):
        vars(self)[name] = np.asarray(value, float)

    def __getattr__(self, name):
        return math.exp(self.logs["ab".index(name)])

    def __eq__(self, other):
        return math.isclose(self.a, other.a)


class Polar(collections.namedtuple("Polar", "radius angle")):
    def __new__(cls, a, b):
        return super().__new__(cls, math.hypot(a, b), math.atan2(b, a))


@functools.singledispatch
def squashed(value):
    return math.tanh(value)


@squashed.register
def _(value: np.ndarray):
    return sum(map(squashed, value))


@idiom
def attribute_hooks_and_dispatch(x):
    settings = Settings()
    settings.logs = [x[0], x[1]]
    return settings.b * (settings == settings) + math.prod(Polar(x[1], x[2])) + squashed(x)


@idiom
def compiled_code_that_needs_writable_constants(x):
    from scipy.ndimage import gaussian_filter
    from scipy.spatial.transform import Rotation

    turn, blurred = Rotation.from_rotvec(np.array([0.1, 0.2, 0.3])), np.zeros(3)
    assert gaussian_filter(np.arange(3.0), 1.0, output=blurred) is blurred
    blurred[0] = x[0]
    return turn.apply(np.ones(3)) @ x + blurred @ turn.as_matrix() @ x


@idiom
def functions_that_scipy_repeats(x):
    from scipy import fft, integrate

    smooth = fft.irfft(fft.rfft(x, workers=1) ** 2, 3) + abs(fft.fftshift(fft.fft(x, norm="ortho")))
    return integrate.trapezoid(smooth, x=np.cumsum(x))
