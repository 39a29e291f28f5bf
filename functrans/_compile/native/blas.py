"""Matrix products by the BLAS that SciPy ships, called through its Cython pointers."""

import ctypes
import functools

from functrans._array.layout import Layout
from functrans._compile.native.expressions import register_type
from functrans._compile.native.machine import NAME, pointer_lines, word_lines
from functrans._compile.native.steps import Product, Routine
from functrans._core.spec import DType

LARGEST_EXTENT = 2**31 - 1  # these entry points take 32-bit integers


@functools.cache
def _entry_point(name: str) -> int:
    from scipy.linalg import cython_blas

    capsule = cython_blas.__pyx_capi__[name]
    api, pointer, obj = ctypes.pythonapi, ctypes.c_void_p, ctypes.py_object
    signature = ctypes.PYFUNCTYPE(pointer, obj)(("PyCapsule_GetName", api))(capsule)
    return int(
        ctypes.PYFUNCTYPE(pointer, obj, pointer)(("PyCapsule_GetPointer", api))(capsule, signature)
    )


def matrix_form(layout: Layout) -> tuple[str, int] | None:
    """If BLAS can read a matrix: whether it is transposed, and its leading dimension."""
    (rows, columns), (down, across) = layout.shape[-2:], layout.strides[-2:]
    if (across == 1 or columns == 1) and (columns <= down <= LARGEST_EXTENT or rows == 1):
        return "N", down if rows > 1 else columns
    if (down == 1 or rows == 1) and (rows <= across <= LARGEST_EXTENT or columns == 1):
        return "T", across if columns > 1 else rows
    return None


@functools.cache
def _text(dtype: DType) -> str:
    """Words: three regions, the stack's length and strides, gemm's address and its integers."""
    kind = register_type(dtype)
    integers = ("transa", "transb", "m", "n", "k", "lda", "ldb", "ldc")
    lines = [line for n, name in enumerate("abc") for line in pointer_lines(f"%{name}", 2 * n)]
    for position, name in enumerate(
        ("count", "a.step", "b.step", "c.step", "address", *integers), 6
    ):
        lines += word_lines(f"%{name}", position)
    for name in integers:
        width = "i8" if name.startswith("trans") else "i32"
        lines += [f"%{name}.box = alloca {width}", f"%{name}.cut = trunc i64 %{name} to {width}"]
        lines.append(f"store {width} %{name}.cut, ptr %{name}.box")
    for name, value in (("alpha", "1.0"), ("beta", "0.0")):
        lines += [f"%{name}.box = alloca {kind}", f"store {kind} {value}, ptr %{name}.box"]
    lines += ["%gemm = inttoptr i64 %address to ptr", "br label %loop", "loop:"]
    lines.append("%i = phi i64 [0, %entry], [%next, %loop]")
    for name in "abc":
        lines.append(f"%{name}.by = mul i64 %i, %{name}.step")
        lines.append(f"%{name}.box = getelementptr {kind}, ptr %{name}, i64 %{name}.by")
    order = (*integers[:5], "alpha", "a", "lda", "b", "ldb", "beta", "c", "ldc")
    lines.append(f"call void %gemm({', '.join(f'ptr %{name}.box' for name in order)})")
    lines += ["%next = add i64 %i, 1", "%more = icmp ult i64 %next, %count"]
    lines += ["br i1 %more, label %loop, label %end", "end:", "ret i32 0"]
    return "\n".join([f"define i32 {NAME}(ptr %arrays, ptr %words) {{", "entry:", *lines, "}"])


def product_routine(product: Product) -> Routine:
    # BLAS is column-major, so it computes the transposed product, of the operands swapped.
    regions = product.right, product.left, product.target
    forms = [matrix_form(region.layout) or ("N", 0) for region in regions]
    count, rows, columns = product.target.shape
    dtype = product.target.dtype
    words = [
        count,
        *(region.layout.strides[0] for region in regions),
        _entry_point("dgemm" if dtype.itemsize == 8 else "sgemm"),
        *(ord(letter) for letter, _ in forms[:2]),
        *(columns, rows, product.left.shape[2]),
        *(leading for _, leading in forms),
    ]
    return Routine(_text(dtype), [*regions, *words])
