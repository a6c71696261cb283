"""Faster float32 matmuls on AMD processors, at the same precision."""

import contextlib
import functools
from collections.abc import Iterator

import torch

#: Multiplications in one matmul, below which oneDNN's cost for each call outweighs its speed.
WORTHWHILE = 4_000_000
_FLOAT32_ERROR = 1e-4  # the probe's error is 1e-5 in float32, and 0.1 in bfloat16


@contextlib.contextmanager
def _through_onednn() -> Iterator[None]:
    backend = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before, backend.fp32_precision = backend.fp32_precision, "bf16"
    try:
        yield
    finally:
        backend.fp32_precision = before


@functools.cache
def _onednn_helps() -> bool:
    """torch sends float32 to MKL, which leaves AMD's AVX-512 unused, unless bfloat16 is *allowed*.

    oneDNN takes up that permission only on processors with AMX. On others it computes in full float32,
    at twice MKL's speed. A probe confirms the precision, rather than trusting that this stays so.
    """
    cpu = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
    if "AMD" not in cpu.get("cpu_name", "") or not cpu.get("avx512_bf16") or cpu.get("amx_bf16"):
        return False
    a, b = torch.randn(2, 2, 128, 128, generator=torch.Generator().manual_seed(0), dtype=torch.float32)
    with _through_onednn():
        return bool((a @ b - a.double() @ b.double()).abs().max() < _FLOAT32_ERROR)


def fast_matmuls(multiplications: int) -> contextlib.AbstractContextManager[None]:
    """A context for work on the CPU whose largest matmul has this many multiplications."""
    return (
        _through_onednn() if multiplications >= WORTHWHILE and _onednn_helps() else contextlib.nullcontext()
    )
