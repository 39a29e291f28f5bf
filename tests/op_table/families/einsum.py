"""``einsum`` in all of its forms."""

from op_table import Sample, bools, complexes, floats, integers, number


def _views():
    yield Sample("np.einsum('ij->ji', x), np.einsum('ii->i', x), np.einsum('ji', x)", floats(3, 3))
    yield Sample("np.einsum('ii->i', x)[:] *= y", floats(3, 3, layout="F"), floats(3))
    code = "np.einsum('i...i->...i', x), np.einsum('ijk->kij', x, optimize=True, dtype='f4')"
    yield Sample(code, floats(2, 3, 2, layout="reversed"), brief=True)
    code = "np.einsum('ij->ji', np.broadcast_to(x, (2, 3))), np.einsum('', x[0])"
    yield Sample(code, floats(3), brief=True)


def _contractions():
    x, y = floats(2, 3), floats(3, 4)
    yield Sample(
        "np.einsum('ij,jk', x, y), np.einsum('ij,ij->i', x, x), np.einsum('ij->', x)", x, y
    )
    yield Sample("np.einsum('bij,bjk->kbi', x, y)", complexes(2, 2, 3), complexes(2, 3, 2))
    yield Sample("np.einsum('kk', x), np.einsum('kk,km->m', x, y)", floats(3, 3), y)
    yield Sample("np.einsum('ij,jk,lk,l->i', x, y, y, x[0])", x, y, grows=False)
    yield Sample(
        "np.einsum('ij,kj', x, x), np.einsum('ij,ij->j', y, y)", integers(2, 3), bools(3, 2)
    )
    for subscripts, *inputs in (
        ("...ij,...jk", floats(2, 1, 2, 3), floats(3, 3, 2, layout="F")),
        ("i...,i...->...", floats(2, 3, 2, layout="F"), floats(2, 1)),
        ("ij,jk->ik", floats(2, 1), y),
        ("ij,jk->ik", floats(2, 0), floats(0, 3)),
        ("ij,jk,k->i", floats(2, 0), floats(0, 3), floats(3)),
        ("b, A", floats(2, dtype="f4"), floats(3, dtype="f4")),
        ("ij,kl->ki", floats(2, 3, layout="strided"), integers(2, 2)),
        (",ij,->ij", number(), floats(2, 3, dtype="f4", layout="F"), floats()),
        ("i,ij,j", floats(2), x, floats(3)),
        ("iij,ik->kj", floats(2, 2, 3), floats(2, 2)),
    ):
        operands = ", ".join("xyz"[: len(inputs)])
        yield Sample(f"np.einsum({subscripts!r}, {operands})", *inputs, brief=True)


def _keywords():
    x, y = floats(2, 3), floats(3, 4)
    for code in (
        "np.einsum(x, [0, 30], y, [30, 2]), np.einsum(x, [..., 1], y, [1, 0], [0, ...])",
        "np.einsum('ij,jk->ki', x, y, optimize=True), np.einsum('ij,jk', x, y, order='F')",
        "np.einsum('...j,jk->k', x, y, optimize='greedy')",
        "np.einsum('ij,jk', x, y, dtype='f4', casting='same_kind')",
        "a = 'ij,jk,lk->li', x, y, y; np.einsum(*a, optimize=np.einsum_path(*a)[0])",
    ):
        yield Sample(code, x, y, brief=True)
    yield Sample("np.einsum('ij,jk', x, y, out=z)", x, y, floats(2, 4), brief=True)
    yield Sample(
        "np.einsum('ij->ji', x, out=y)", floats(2, 3, dtype="f4"), floats(3, 2), brief=True
    )


def _errors():
    for arguments in (
        *("'ii', x", "'i', x", "'ijk', x", "'ij->k', x", "'ij->ii', x", "'ij,ij', x", "'i1', x"),
        *("'ij,jk', x, x", "'...j->j', x", "'i..', x", "x, [0, 52]", "'ij->i', x, out=x"),
    ):
        yield Sample(f"np.einsum({arguments})", floats(2, 3), raises=ValueError)
    for keyword in "dtype='f4'", "axis=0", "out=x[0].astype('f4')":
        yield Sample(f"np.einsum('ij->j', x, {keyword})", floats(2, 3), raises=TypeError)


def samples():
    for group in _views, _contractions, _keywords, _errors:
        yield from group()
