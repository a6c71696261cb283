"""Runs command lines as if there were a CUDA GPU: `python pretended_gpu.py "fit ..." "test ..."`.

All memory is the CPU's. Some of it counts as the GPU's, and mixing the two fails as it does on a real one.
"""

import shlex
import sys
from types import SimpleNamespace

import torch
import torch._dynamo  # before the pretence, since it asks the driver about any GPU that it is told of
from torch._C import _functorch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from lit_d2l.cli import parser  # noqa: F401  (Lightning too is imported before the pretence)
from lit_d2l.cli.main import main
from lit_d2l.stack import python_state

CUDA = torch.device("cuda:0")
#: These take tensors from both sides, and answer on the side of the first.
CROSSING = {"copy_", "__getitem__", "__setitem__", "__set__", "__deepcopy__", "view_as", "expand_as"}
UNCHECKED = {"_parse_to", "device", "backward", "_has_compatible_shallow_copy_type"}


def memory(tensor):
    while _functorch.is_batchedtensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    return tensor.untyped_storage()


def is_on_gpu(tensor):
    return hasattr(memory(tensor), "is_pretended")


def tensors_in(*trees):
    return [leaf for leaf in tree_leaves(trees) if isinstance(leaf, torch.Tensor)]


def names_gpu(device):
    return isinstance(device, int) or torch.device(device).type == "cuda"


class Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self.is_on_gpu = names_gpu(device)


class PretendedGPU(TorchFunctionMode):
    calls = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", "").partition(".")[0], dict(kwargs or {})
        given = tensors_in(args, kwargs)
        if name in UNCHECKED or any(map(torch.nn.parameter.is_lazy, given)):
            return function(*args, **kwargs)
        sides = [is_on_gpu(tensor) for tensor in given]
        on_gpu = any(sides)
        # torch made a recorded operation's constants and named its device below the pretence.
        is_recorded = isinstance(function, torch._ops.OpOverload)
        if name == "__get__" and on_gpu:
            answers = {"device": CUDA, "is_cuda": True, "is_cpu": False}
            if function.__self__.__name__ in answers:
                return answers[function.__self__.__name__]
        elif name in ("to", "cpu", "cuda"):
            return self._moved(name, *args, **kwargs)
        elif name in ("numpy", "__array__") and on_gpu:
            raise TypeError("a tensor on the GPU cannot become a NumPy array")
        elif name in CROSSING:
            if name.endswith("item__") and not sides[0] and any(map(is_on_gpu, tensors_in(args[1]))):
                raise RuntimeError("a tensor on the CPU is indexed by one on the GPU")
            on_gpu = sides[0]
        elif (
            on_gpu
            and not is_recorded
            and any(t.ndim and not side for t, side in zip(given, sides, strict=True))
        ):
            raise RuntimeError(f"{name} got tensors on the GPU and on the CPU")
        if kwargs.get("device") is not None:
            on_gpu, kwargs["device"] = names_gpu(kwargs["device"]) or is_recorded, torch.device("cpu")
        if (generator := kwargs.get("generator")) and getattr(generator, "is_on_gpu", False) != on_gpu:
            raise RuntimeError(f"{name} got a generator of the other device")
        result = function(*args, **kwargs)
        for tensor in tensors_in(result) if on_gpu else ():
            if not any(tensor is other for other in given):
                self._place(tensor)
        return result

    def _moved(self, name, tensor, *args, copy=False, **kwargs):
        on_gpu, dtype = name == "cuda", None
        if name == "to" and args and isinstance(args[0], torch.Tensor):
            on_gpu, dtype = is_on_gpu(args[0]), args[0].dtype
        elif name == "to":
            device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
            on_gpu = is_on_gpu(tensor) if device is None else names_gpu(device)
        moved = tensor.to(dtype or tensor.dtype, copy=copy or on_gpu != is_on_gpu(tensor))
        return self._place(moved) if on_gpu else moved

    def _place(self, tensor):
        self.calls += 1
        memory(tensor).is_pretended = True
        return tensor


def pretend():
    answers = {
        "is_available": True,
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "device_count": 1,
        "current_device": 0,
        "get_device_capability": (8, 0),
        "get_device_name": "pretended",
        "get_device_properties": SimpleNamespace(total_memory=2**33),
        "get_rng_state_all": [],
        **dict.fromkeys(["set_device", "empty_cache", "manual_seed_all", "set_rng_state_all"]),
    }
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    torch._C._cuda_clearCublasWorkspaces = lambda: None
    torch.accelerator.is_available = lambda: False  # or an optimizer asks the driver about its streams
    torch.Generator = Generator
    python_state._OURS += (__name__,)  # the pretence is no part of a module's step


if __name__ == "__main__":
    pretend()
    for line in sys.argv[1:]:
        with PretendedGPU() as gpu:
            main(shlex.split(line))
        assert gpu.calls, f"{line} never used the GPU"
