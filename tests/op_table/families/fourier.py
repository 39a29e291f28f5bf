"""``numpy.fft``."""

from op_table import Sample, complexes, floats, integers, number, scalar


def _calls(names, arguments):
    return ", ".join(f"np.fft.{name}({arguments})" for name in names.split())


def _one_axis():
    for n in 4, 5:
        yield Sample(_calls("fft ifft irfft hfft", f"x, {n}"), complexes(2, 4))
        yield Sample(_calls("rfft ihfft", "x"), floats(2, n))
    every = "fft ifft rfft irfft hfft ihfft"
    for arguments, x in (
        ("x, axis=0, norm='ortho'", floats(3, 2, layout="F")),
        ("x, 7, 1, 'forward'", floats(2, 3, 2, layout="reversed")),
        ("x, 1", floats(3)),
        ("x", floats(5, dtype="f4")),
        ("x", floats(4, dtype="f2")),
        ("x", integers(4, dtype="i1")),
        ("x", floats(0, 3)),
    ):
        yield Sample(_calls(every, arguments), x, brief=True)
    yield Sample("np.fft.fft(x, out=x)", complexes(3, dtype="c8"), brief=True)
    yield Sample("np.fft.ihfft(x, 4, 0, None, y)", floats(3, 2), complexes(3, 2), brief=True)


def _several_axes():
    yield Sample("np.fft.irfft2(np.fft.rfft2(x) ** 2, x.shape)", floats(2, 3))
    every = "fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn"
    for arguments, x in (
        ("x", floats(2, 2, 3)),
        ("x, (3, -1), (2, 0), 'ortho'", floats(3, 2, 2, layout="F", dtype="f4")),
        ("x, (2, 5), (0, 0)", floats(3)),
    ):
        yield Sample(_calls(every, arguments), x, brief=True)
    yield Sample("np.fft.rfftn(x, axes=(0, 0))", floats(4, 2), brief=True)
    yield Sample("np.fft.rfftn(x, out=y)", floats(2, 4), complexes(2, 3), brief=True)


def _helpers():
    yield Sample(_calls("fftshift ifftshift", "x"), floats(3, 4, layout="F"))
    yield Sample(_calls("fftshift ifftshift", "x, -1"), integers(2, 5), brief=True)
    yield Sample(_calls("fftfreq rfftfreq", "5, x"), scalar(floats(within=(1, 2))))
    yield Sample(_calls("fftfreq rfftfreq", "4, d=x"), number(floats(within=(1, 2))), brief=True)


def _errors():
    x = floats(2, 3)
    for code in (
        *("fft(x, 0)", "ifft(x, norm='none')", "irfft(x[:, :1])", "fftn(x, (2,), (0, 1))"),
        *("rfft(x, out=x + 0j)", "fftfreq(2.5, x[0, 0])"),
    ):
        yield Sample(f"np.fft.{code}", x, raises=ValueError)
    yield Sample("np.fft.fft(x, axis=2)", x, raises=IndexError)
    yield Sample("np.fft.rfft(x)", complexes(3), raises=TypeError)
    yield Sample("np.fft.fft(x, out=x)", x, raises=TypeError)


def samples():
    for group in _one_axis, _several_axes, _helpers, _errors:
        yield from group()
