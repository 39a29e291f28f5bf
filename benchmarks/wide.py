#!/usr/bin/env python3
"""Time thirty NumPy kernels, unedited under ft.jit, beside their rewrites for Numba and JAX.

    wide.py value|gradient [FAMILY_OR_KERNEL ...] [--small] [--peers JSON] [--chart PNG]

`value` checks every version against plain NumPy. `gradient` differentiates the squared distance of
the result from one, and checks that against JAX. A ratio is functrans's time over another's, so
below 1 is ahead. The exit status says whether every version ran and agreed.

Each figure comes from a process of its own, in which the libraries are imported but still unused.
So first calls are cold, no other library's threads spin, and a crash or a hang costs only one row.
"""

import argparse
import hashlib
import inspect
import json
import multiprocessing
import os
import platform
import statistics
import sys
import time
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import numpy as np
from compare import ROUNDS, best_of_round, draw, leaves
from kernels import FAMILIES
from libraries import LOADERS, Library

KERNELS = {kernel.name: kernel for family in FAMILIES.values() for kernel in family}
OTHERS = {"value": ["numpy", "numba", "jax"], "gradient": ["jax"]}  # the first gives the result
TIMING_SECONDS = 1.0  # after which no further round begins
DIGEST_LENGTH = 256


class Job(NamedTuple):
    name: str
    mode: str
    small: bool

    @property
    def sizes(self):
        return KERNELS[self.name].small if self.small else KERNELS[self.name].sizes


class Failure(Exception):
    """A version raised, crashed, took too long or disagreed."""


def digest(array):
    """The type, and sums of stretches with random weights, so that every element counts."""
    weighted = array.ravel() * np.random.default_rng(0).normal(size=array.size)
    stretches = np.array_split(weighted, min(array.size, DIGEST_LENGTH))
    return {"type": f"{array.dtype}{list(array.shape)}", "sums": [s.sum() for s in stretches]}


def check(way, found, expected):
    for got, want in zip(found["result"], expected["result"], strict=True):
        if got["type"] != want["type"]:
            raise Failure(f"{way} gives {got['type']}, not {want['type']}")
        scale = np.abs(want["sums"]).max()
        if not np.allclose(got["sums"], want["sums"], rtol=1e-7, atol=1e-9 * scale):
            error = np.abs(np.subtract(got["sums"], want["sums"])).max()
            raise Failure(f"{way} disagrees, by {error:.1e} in sums of up to {scale:.1e}")


def gradient_of(function, argnums, lib):
    # A plain sum of squares would be constant for an orthogonal result, and a sum for diffusion.
    def distance(*args):
        return ((function(*args) - 1) ** 2).sum()

    return lib.transforms.grad(distance, argnums)


def prepare(job, way):
    """Return a call without arguments."""
    kernel = KERNELS[job.name]
    function = getattr(kernel, "numpy" if way == "functrans" else way)
    args = kernel.inputs(np.random.default_rng(0), *job.sizes)
    lib = LOADERS[way]() if way in LOADERS else Library(way, np, None)
    if job.mode == "gradient":
        function = gradient_of(function, kernel.argnums, lib)
    if way == "jax":
        args = kernel.for_jax(*args) if kernel.for_jax else args
        static = [i for i, arg in enumerate(args) if isinstance(arg, int)]
        function = lib.jit(function, static_argnums=static)
    else:
        function = lib.jit(function)
    args = [arg if isinstance(arg, int) else lib.put(arg) for arg in args]
    as_list = list if job.mode == "gradient" else lambda result: [result]
    return lambda: lib.wait(as_list(function(*args)))


def figures_of(job, way):
    call = prepare(job, way)
    start = time.perf_counter()
    result = call()
    figures = {"first": time.perf_counter() - start, "result": list(map(digest, leaves(result)))}
    del result
    # A later call may take another path than the first, and it is the one that is timed.
    check("its second call", {"result": list(map(digest, leaves(call())))}, figures)
    rounds, end = [], time.perf_counter() + TIMING_SECONDS
    while not job.small and len(rounds) < ROUNDS and time.perf_counter() < end:
        rounds.append(best_of_round(call))
    return {**figures, "seconds": min(rounds, default=None)}


def send_figures(pipe, job, way):
    try:
        pipe.send(figures_of(job, way))
    except Exception as error:
        pipe.send(f"{type(error).__name__}: {error}")


def measure(job, way, timeout):
    """The figures of one version, from a new process."""
    context = multiprocessing.get_context("forkserver")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=send_figures, args=(sender, job, way))
    process.start()
    sender.close()
    try:
        answer = receiver.recv() if receiver.poll(timeout) else f"no result in {timeout:g} s"
        process.join(0 if isinstance(answer, str) else 5)
    except EOFError:
        process.join()
        answer = f"its process ended with status {process.exitcode}"
    finally:
        process.kill()
        process.join()
    if isinstance(answer, str):
        raise Failure(f"{way} failed: {answer}")
    return answer


def fingerprint(job):
    """Of all that the others' figures depend on, so that stale ones are measured again."""
    sources = [Path(inspect.getfile(x)) for x in (KERNELS[job.name].numpy, type(KERNELS[job.name]))]
    facts = [source.read_text() for source in [*sources, Path(__file__)]]
    facts += [version(package) for package in ("numpy", "scipy", "numba", "jax")]
    facts += [platform.machine(), os.cpu_count()]
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def measure_others(job, path, timeout):
    """The expected result and the others' times, from the file at `path` if it has them."""
    kept = json.loads(path.read_text()) if path and path.exists() else {}
    key = f"{job.name} {job.mode} {job.sizes}"
    if kept.get(key, {}).get("fingerprint") == fingerprint(job):
        return kept[key]
    found = {way: measure(job, way, timeout) for way in OTHERS[job.mode]}
    expected = found[OTHERS[job.mode][0]]
    for way, figures in found.items():
        check(way, figures, expected)
    kept[key] = {
        "fingerprint": fingerprint(job),
        "seconds": {way: figures["seconds"] for way, figures in found.items()},
        "result": expected["result"],
    }
    if path:
        unfinished = path.with_name(f"{path.name}.{os.getpid()}")
        unfinished.write_text(json.dumps(kept))
        unfinished.replace(path)
    return kept[key]


class Row(NamedTuple):
    over_peer: float
    over_numpy: float | None
    first: float  # seconds


def run(job, options):
    """Print one kernel's line, and return its figures unless it is only checked."""
    others = measure_others(job, options.peers, options.timeout)
    ours = measure(job, "functrans", options.timeout)
    check("functrans", ours, others)
    if job.small:
        print(f"{job.name:22} agrees", flush=True)
        return None
    seconds, times = ours["seconds"], others["seconds"]
    peer = min(time for way, time in times.items() if way != "numpy")
    row = Row(seconds / peer, seconds / times["numpy"] if "numpy" in times else None, ours["first"])
    cells = [f"{way} {time * 1e3:.2f}" for way, time in {"functrans": seconds, **times}.items()]
    over_numpy = f" {row.over_numpy:6.3f}x NumPy" if row.over_numpy else ""
    ratios = f"{row.over_peer:6.2f}x peer{over_numpy}  first {row.first:4.1f} s"
    print(f"{job.name:22} {ratios}  ms: {' | '.join(cells)}", flush=True)
    return row


def summarise(rows):
    for field, other in (("over_peer", "the fastest peer"), ("over_numpy", "plain NumPy")):
        if ratios := {name: x for name, row in rows.items() if (x := getattr(row, field))}:
            mean, worst = statistics.geometric_mean(ratios.values()), max(ratios, key=ratios.get)
            print(f"geometric mean {mean:.3f}x {other}, worst {ratios[worst]:.2f}x ({worst})")
    slowest = max(rows, key=lambda name: rows[name].first)
    print(f"longest first call {rows[slowest].first:.1f} s ({slowest})")


def parse_options():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("mode", choices=OTHERS)
    parser.add_argument("only", nargs="*")
    parser.add_argument("--small", action="store_true", help="only check agreement, at tiny sizes")
    parser.add_argument("--peers", type=Path, help="where to keep the others' figures between runs")
    parser.add_argument("--chart", help="where to save a chart of the ratios")
    parser.add_argument("--timeout", type=float, default=60, help="in seconds, for each version")
    options = parser.parse_intermixed_args()
    if unknown := set(options.only) - {*FAMILIES, *KERNELS}:
        parser.error(f"{min(unknown)} is none of {', '.join([*FAMILIES, *KERNELS])}")
    if options.small and options.chart:
        parser.error("--small times nothing, so leave out either it or --chart")
    return options


def main():
    options = parse_options()
    os.environ["FUNCTRANS_CACHE"] = "0"  # only the processes started below import functrans
    multiprocessing.set_forkserver_preload(["functrans", "jax", "numba", "scipy.special"])
    jobs = [
        Job(kernel.name, options.mode, options.small)
        for family, kernels in FAMILIES.items()
        for kernel in kernels
        if not options.only or {family, kernel.name} & set(options.only)
        if options.mode == "value" or kernel.argnums
    ]
    if not jobs:
        return "none of these kernels has a gradient"
    rows, failed = {}, []
    for job in jobs:
        try:
            if row := run(job, options):
                rows[job.name] = row
        except Failure as failure:
            failed.append(job.name)
            print(f"{job.name:22} {failure}", flush=True)
    if rows:
        summarise(rows)
    if rows and options.chart:
        groups = {family: [k.name for k in kernels] for family, kernels in FAMILIES.items()}
        draw({name: row.over_peer for name, row in rows.items()}, groups, options.chart)
    return f"failed, and left out of any mean: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main())
