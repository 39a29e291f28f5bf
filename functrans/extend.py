"""The wrapper tensors that a traced array holds, for inspection."""

from functrans._graph.proxy import ProxyTensor
from functrans._transforms.batching import BatchedTensor
from functrans._transforms.forward import DualTensor
from functrans._transforms.tape import GradTensor

__all__ = ["BatchedTensor", "DualTensor", "GradTensor", "ProxyTensor"]
