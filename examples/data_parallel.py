"""Fit a damped wave with the data split over all of JAX's devices.

With no accelerator, JAX_NUM_CPU_DEVICES=4 divides the CPU into four. To use several machines,
call jax.distributed.initialize before main in each: nothing else changes.
"""

import jax
import numpy as np

import functrans as ft

TRUTH = np.array([2.0, 0.4, 3.0])  # amplitude, damping, frequency
START = np.array([1.5, 0.6, 2.8])
POINTS_PER_DEVICE = 2048


def model(parameters, time):
    amplitude, damping, frequency = parameters
    return amplitude * np.exp(-damping * time) * np.cos(frequency * time)


def measure(count):
    times = np.linspace(0, 5, count)
    return times, model(TRUTH, times) + np.random.default_rng(0).normal(0, 0.05, count)


def shard(array):
    """Each device gets an equal run of rows, and each process places only its own."""
    mesh = jax.sharding.Mesh(jax.devices(), "data")
    sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("data"))
    with jax.enable_x64(True):  # or JAX would round the data to float32
        return jax.make_array_from_callback(array.shape, sharding, lambda rows: array[rows])


@ft.jit
def step(parameters, times, observed):
    """One step of Gauss-Newton. The slopes stay sharded, and only their products are summed."""
    predicted, slopes = ft.vmap(ft.value_and_grad(model), (None, 0))(parameters, times)
    return parameters + np.linalg.solve(slopes.T @ slopes, slopes.T @ (observed - predicted))


def main():
    times, observed = map(shard, measure(POINTS_PER_DEVICE * jax.device_count()))
    parameters = START
    for _ in range(10):
        parameters = step(parameters, times, observed)
    print(f"{len(times)} points on {len(parameters.devices())} device(s)")
    print("amplitude, damping, frequency:", *np.asarray(parameters))


if __name__ == "__main__":
    main()
