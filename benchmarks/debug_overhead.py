"""What debug mode costs on the eager small workloads, when it is on and when it is off.

When it is off, all that is left of it is a truth test at each hook. That is far below timing noise,
so its share is the number of those tests times the cost of one.
"""

import timeit

from libraries import LOADERS
from workloads import GROUPS

import functrans as ft
from functrans._core import hooks


class CountingList(list):
    tests = 0

    def __bool__(self):
        self.tests += 1
        return False


def best(call):
    return min(timeit.repeat(call, number=1, repeat=5))


def hooks_passed(call):
    real, hooks.watchers = hooks.watchers, CountingList()
    call()
    counter, hooks.watchers = hooks.watchers, real
    return counter.tests


def main():
    repeats = 1_000_000
    one_test = (
        min(timeit.repeat("if hooks.watchers: pass", globals=globals(), number=repeats)) / repeats
    )
    for workload in GROUPS["small"]:
        function, args = workload(LOADERS["functrans"]())

        def call(function=function, args=args):
            return function(*args)

        off = best(call)
        with ft.debug_mode():
            on = best(call)
        share = hooks_passed(call) * one_test / off
        print(f"{workload.__name__:22} on {on / off:4.1f}x   off {share:.2%}")


if __name__ == "__main__":
    main()
