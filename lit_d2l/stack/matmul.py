"""Faster float32 matmuls on AMD processors, at the same precision."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

#: Multiplications in one matmul, below which oneDNN's cost for each call outweighs its speed.
_WORTHWHILE = 800_000
_PRODUCTS = {getattr(torch.ops.aten, name).default for name in ("mm", "addmm", "bmm", "baddbmm")}
_FLOAT32_ERROR = 1e-4  # the probe's error is 1e-5 in float32, and 0.1 in bfloat16


@functools.cache
def _by_onednn(op: Any) -> Any:
    backend = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]

    def product(*args: Any, **kwargs: Any) -> Any:
        before, backend.fp32_precision = backend.fp32_precision, "bf16"
        try:
            return op(*args, **kwargs)
        finally:
            backend.fp32_precision = before

    return product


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
    return bool((_by_onednn(torch.bmm)(a, b) - a.double() @ b.double()).abs().max() < _FLOAT32_ERROR)


def fastest(op: Any, args: Sequence[Any]) -> Any:
    """`op`, or a function that gives the same for arguments of these sizes, but sooner."""
    is_large = op in _PRODUCTS and args[-2].numel() * args[-1].shape[-1] >= _WORTHWHILE
    return _by_onednn(op) if is_large and args[-1].is_cpu and _onednn_helps() else op
