"""Averages, quantiles, correlations, histograms, and reductions that ignore NaN."""

from op_table import Sample, bools, complexes, floats, given, integers, number, scalar

METHODS = (
    *("inverted_cdf", "averaged_inverted_cdf", "closest_observation", "interpolated_inverted_cdf"),
    *("hazen", "weibull", "median_unbiased", "normal_unbiased"),
    *("lower", "higher", "midpoint", "nearest"),
)
POSITIVE, LEVELS = (0.5, 2), (0.02, 0.98)
# Puts NaN in a matrix of shape (3, 4), but leaves two numbers or more in every row and column.
HOLES = "x = np.where(onp.eye(3, 4, dtype=bool), np.nan, x); "


def brief(code, *inputs, **options):
    return Sample(code, *inputs, brief=True, **options)


def _moments():
    x, weights = floats(3, 4, layout="F"), floats(4, within=POSITIVE)
    yield Sample("np.average(x, 1, y, True), np.average(x, returned=True)", x, weights)
    yield brief(
        "np.average(x, (1, 0), y, keepdims=True)", integers(2, 3), floats(3, 2, within=POSITIVE)
    )
    yield brief("np.ptp(x), np.ptp(x, 0, keepdims=True), np.ptp(y)", x, integers(3, dtype="i1"))
    yield Sample("np.cov(x), np.corrcoef(x)", x)
    yield brief(
        "np.cov(x, x, False, True), np.cov(y), np.corrcoef(y), np.cov(x, y, ddof=2)", x, weights
    )
    yield brief(
        "np.cov(x, fweights=y, aweights=z)", complexes(2, 4), integers(4, within=(1, 3)), weights
    )
    yield brief("np.corrcoef(x), np.cov(y, dtype='f4')", complexes(2, 4), integers(2, 3))
    for name in "cumulative_sum", "cumulative_prod":
        yield brief(f"np.{name}(x, axis=1, include_initial=True), np.{name}(y)", x, bools(3))
    yield Sample("np.average(x, weights=x * 0)", x, raises=ZeroDivisionError)
    yield Sample("np.average(x, weights=x[0])", x, raises=TypeError)
    yield Sample("np.cov(x, aweights=-y)", x, weights, raises=ValueError)
    yield Sample("np.cumulative_sum(x)", x, raises=ValueError)


def _quantiles():
    x, cube, q = floats(3, 4), floats(2, 3, 2, layout="F"), floats(2, within=LEVELS)
    yield Sample("np.median(x), np.median(x, 0)", x)
    yield brief(
        "np.median(x, (2, 0), keepdims=True), np.median(x, 1), np.median(y)", cube, integers(4)
    )
    yield Sample("np.quantile(x, y, 1), np.percentile(x, 30)", x, q)
    yield brief("np.quantile(x, [[0.1], [1]], (0, 2), keepdims=True), np.quantile(x, 1, 1)", cube)
    yield brief(
        "np.quantile(x, y), np.percentile(x, [40])",
        floats(5, dtype="f4"),
        number(floats(within=LEVELS)),
    )
    yield brief("np.quantile(x, 0.3, 0, y), np.median(x, 1, z)", x, floats(4), floats(3))
    yield brief(
        "np.quantile(x, 0), np.percentile(x, 50), np.quantile(x, 0.4, method='lower')", integers(4)
    )
    tied = "ft.grad(lambda x: np.median(x) ** 2)(x[[0, 0, 0]])"
    yield Sample(tied, floats(1), reference="2 / 3 * x[[0, 0, 0]]")
    for method in METHODS:
        yield brief(f"np.quantile(x, onp.arange(17) / 16, method={method!r})", floats(4))
    weighted = "(x, [0, 0.4, 1], 1, method='inverted_cdf', weights=y)"
    yield brief("np.quantile" + weighted, x, given([0, 1, 3, 2]))
    yield brief(HOLES + "np.nanquantile" + weighted, x, integers(3, 4, within=(1, 4)))
    yield Sample(HOLES + "np.nanmedian(x, 0), np.nanquantile(x, y, 1)", x, q, grows=False)
    yield brief(HOLES + "np.nanpercentile(x, 70, method='hazen'), np.nanmedian(x)", x)
    yield brief(HOLES + "np.median(x, 0), np.quantile(x, 0.2, 0)", x, smooth=False)
    for code in "np.quantile(x, 2)", "np.percentile(x, 5, method='x')":
        yield Sample(code, x, raises=ValueError)


def _ignoring_nan():
    x = floats(3, 4, layout="F")
    for name in "sum", "prod", "max", "min", "mean", "var", "std", "argmax", "argmin":
        code = f"np.nan{name}(x), np.nan{name}(x, 0, keepdims=True), np.nan{name}(y)"
        yield Sample(HOLES + code, x, integers(3), grows=False, brief=name not in ("prod", "std"))
    yield brief(HOLES + "np.nancumsum(x), np.nancumprod(x, 1)", x)
    yield brief(HOLES + "np.nanmax(x, 1, initial=0, where=y), np.nansum(x, where=y)", x, bools(4))
    yield brief(
        HOLES + "np.nanvar(x, 1, ddof=1), np.nanmean(x, 0, None, y)", complexes(3, 4), complexes(4)
    )
    yield brief(
        HOLES + "np.nanmean(x, where=y), np.nanmin(x)",
        floats(3, 4, dtype="f4"),
        given([True, False] * 2),
    )
    yield Sample("np.nanargmax(x * np.nan)", x, raises=ValueError)
    yield Sample("np.nanmean(x, dtype=int)", x, raises=TypeError)


def _histograms():
    x, weights, bins = floats(9), floats(9, within=POSITIVE), integers(9, within=(0, 4))
    yield Sample("np.bincount(x, y, 5), np.bincount(x, minlength=7)", bins, x)
    yield brief("np.bincount(x), np.bincount(x[:0])", bins, decides=True)
    yield Sample("np.histogram(x, 3, density=True, weights=y)", x, weights)
    yield brief(
        "np.histogram(x, np.sort(y)), np.histogram(x, 4, (-1, z + 4))",
        floats(3, 3),
        floats(4),
        scalar(),
    )
    yield brief(
        "np.histogram(x, 4), np.histogram(x, [0, 1, 4], weights=x), np.histogram(x[:0])", bins
    )
    yield brief(
        "np.histogram_bin_edges(x, 2), np.histogram(x[:1], 3), np.histogram(x, 2, (0, 1))",
        floats(4, dtype="f4"),
    )
    yield Sample("np.histogram(x, 'auto')", bins, decides=True, grows=False)
    yield brief("np.histogram2d(x, y, (2, 3), density=True, weights=z)", x, x, weights)
    yield brief("np.histogram2d(x, y, [-1, 0, 2]), np.histogramdd(x, 2)", x, bins)
    yield brief("np.histogramdd(x, [2, [-1, 0, 1], 1], [(0, 1), None, None])", floats(9, 3))
    for code in "np.bincount(x - 9)", "np.histogram(x, [1, 0])", "np.histogram(x * np.nan)":
        yield Sample(code, bins, raises=ValueError)
    yield Sample("np.bincount(x)", x, raises=TypeError)


def samples():
    for group in _moments, _quantiles, _ignoring_nan, _histograms:
        yield from group()
