"""A second torch device that computes on the CPU, and refuses what CUDA refuses.

That is an operation on tensors of two devices, and `.numpy()`. It has its own random state and
autocast. It cannot show CUDA's kernels, rounding, memory or asynchrony.

`install` cannot be undone and makes this the process's accelerator, so it needs its own process.
"""

import functools
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import torch
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

NAME = "simulated"
aten = torch.ops.aten
_COPIES = {aten.copy_, aten._to_copy}
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_FACTORIES = "empty.memory_format empty_strided arange arange.start arange.start_step eye eye.m"
_AUTOCAST = {  # The part of CUDA's lists that our models use.
    torch.bfloat16: "linear matmul mm bmm addmm scaled_dot_product_attention",
    torch.float32: "softmax.int log_softmax.int layer_norm mse_loss smooth_l1_loss nll_loss",
}
_random = torch.Generator()
_libraries = []  # A registration lasts as long as its library.


class Simulated(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, host):
        made = torch.Tensor._make_wrapper_subclass(
            cls, host.shape, host.stride(), host.storage_offset(), dtype=host.dtype, device=_place()
        )
        made.host = host
        return made

    def __repr__(self):
        return f"Simulated({self.host})"

    def tolist(self):
        return self.host.tolist()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError(f"can't convert a {NAME} tensor to numpy; use Tensor.cpu() first")
        return self.host.numpy(force=True)

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        if op.overloadpacket in (aten.to, aten.type_as):  # These arrive whole in inference mode.
            return op.decompose(*args, **(kwargs or {}))
        if op is aten.histc.default and not args[0].is_floating_point():  # CUDA counts integers.
            return op(args[0].float(), *args[1:], **(kwargs or {})).to(args[0].dtype)
        return _run(op, *args, **(kwargs or {}))


@functools.cache
def _place():
    return torch.device(NAME, 0)


def _each(change, value):
    if isinstance(value, list | tuple):
        return type(value)([_each(change, item) for item in value])
    return change(value) if isinstance(value, torch.Tensor) else value


def _run(op, *args, **kwargs):
    given, strangers = {}, []

    def unwrap(tensor):
        host = tensor.host if isinstance(tensor, Simulated) else tensor
        if host is tensor:
            strangers.append(tensor)
        given[id(host)] = tensor
        return host

    plain, options = _each(unwrap, args), {k: _each(unwrap, v) for k, v in kwargs.items()}
    if strangers:
        _refuse_mixing(op, args, strangers)
    destination = options.get("device")
    if destination is not None:
        options["device"] = "cpu"
    with _own_draws() if torch.Tag.nondeterministic_seeded in op.tags else nullcontext():
        result = op(*plain, **options)
    if destination is not None and destination.type == "cpu":
        return result
    if op.is_view:  # A view is an inference tensor only if its base is.
        with torch.inference_mode(args[0].is_inference()):
            return _each(Simulated, result)
    if torch.Tag.inplace_view in op.tags and op is not aten.detach_.default:
        with torch._C._DisableTorchDispatch():
            args[0].data = Simulated(result)
    return _each(lambda host: given[id(host)] if id(host) in given else Simulated(host), result)


def _refuse_mixing(op, args, strangers):
    """CUDA lets the host's tensors be copied, be indices, and be scalars that are only read."""
    if op.overloadpacket in _COPIES:
        return
    indices = args[1] if op.overloadpacket in _INDEXING else ()
    for tensor in strangers:
        written = op._schema.is_mutable and tensor is args[0]
        if written or (tensor.ndim and not any(tensor is index for index in indices)):
            raise RuntimeError(f"{op} expected all tensors on one device, not cpu and {NAME}")


@contextmanager
def _own_draws():
    with torch.random.fork_rng(devices=[]):
        torch.set_rng_state(_random.get_state())
        yield
        _random.set_state(torch.get_rng_state())


def _copy(source, into, non_blocking=False):
    """`torch.tensor(..., device=...)` gets here, past the subclass."""
    getattr(into, "host", into).copy_(getattr(source, "host", source))
    return into


def _autocast(op, dtype, *args, **kwargs):
    def cast(tensor):
        return tensor.to(dtype) if tensor.is_floating_point() else tensor

    with torch.autocast(NAME, enabled=False):
        return op(*_each(cast, args), **kwargs)


def _operator(name):
    packet, _, overload = name.partition(".")
    return getattr(getattr(aten, packet), overload or "default")


def install():
    module = SimpleNamespace(
        is_available=lambda: True,
        is_initialized=lambda: True,
        _is_in_bad_fork=lambda: False,
        current_device=lambda: 0,
        device_count=lambda: 1,
        manual_seed_all=_random.manual_seed,
        get_rng_state=lambda device: _random.get_state(),
        set_rng_state=lambda state, device: _random.set_state(state),
        get_amp_supported_dtype=lambda: [torch.bfloat16],
    )
    _setup_privateuseone_for_python_backend(NAME, module)
    operators, fallbacks = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
    _libraries.extend([operators, fallbacks])
    for name in _FACTORIES.split():
        operators.impl(name, functools.partial(_run, _operator(name)), "PrivateUse1")
    operators.impl("_copy_from", _copy, "PrivateUse1")
    fallbacks.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    for dtype, names in _AUTOCAST.items():
        for name in names.split():
            cast = functools.partial(_autocast, _operator(name), dtype)
            operators.impl(name, cast, "AutocastPrivateUse1")
    torch.accelerator.synchronize = lambda device=None: None  # Nothing is ever queued.
    torch.__future__.set_swap_module_params_on_conversion(True)  # `Module.to` changes their class.
    torch.autograd.set_multithreading_enabled(False)
