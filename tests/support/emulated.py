"""The native kernel's Arm build, behind the interface of `abi.library`."""

import ctypes
import subprocess
from pathlib import Path

from draftgate.targets.fused import abi

COMPILER, EMULATOR = "aarch64-linux-gnu-gcc", "qemu-aarch64"
_BASE = 1 << 37  # Free in the emulated process.


class ArmKernel:
    """Each call copies all that its arguments point to into a file, and the results back."""

    def __init__(self, folder):
        self._file, program = folder / "memory", folder / "one_call"
        source, include = Path(__file__).with_name("one_call.c"), Path(abi.__file__).parent
        build = [COMPILER, *abi.FLAGS, "-static", f"-I{include}", source, "-o", program, "-lm"]
        subprocess.run(build, check=True)
        self._command = [EMULATOR, program]
        self._panel = subprocess.run(self._command).returncode

    def panel_columns(self):
        return self._panel

    def fast_integers(self):
        return (
            True  # So that its 8-bit product is checked, though the real build finds it too slow.
        )

    def fast_dots(self):
        return False

    def workspace_floats(self, model, call):
        return 1  # The program has its own.

    def forward(self, model, call):
        model, call = model._obj, abi.Pass.from_buffer_copy(call._obj)
        at = self._begin(model)
        requests = [self._request(model, one) for one in call.requests[: call.request_count]]
        call.requests = ctypes.cast(self._put(b"".join(requests)), type(call.requests))
        for name in ("tokens", "parents", "depths", "taps"):
            own = getattr(call, name)
            count = call.tap_count if name == "taps" else call.rows
            setattr(call, name, ctypes.cast(self._copy(own, 8 * count), type(own)))
        call.rotary = self._copy(call.rotary, 4 * call.longest * model.head_dim)
        logits = (call.rows - call.first_logit_row) * model.head.count * self._panel
        call.logits = self._copy(call.logits, 4 * logits, written=True)
        tapped = 4 * call.rows * call.tap_count * model.width
        call.hidden = self._copy(call.hidden, tapped, written=True)
        self._call("forward", at, self._put(bytes(call)))

    def compact(self, model, request, path):
        at = self._begin(model._obj)
        own = self._put(self._request(model._obj, request._obj))
        self._call("compact", at, own, self._put(bytes(path)))

    def _begin(self, model):
        self._memory, self._written = bytearray(), []
        model, layers = abi.Model.from_buffer_copy(model), b""
        for layer in map(abi.Layer.from_buffer_copy, model.layers[: model.layer_count]):
            self._move(layer.qkv, layer.out, layer.gate_up, layer.down)
            for name in ("attention_norm", "mlp_norm", "q_norm", "k_norm"):
                floats = model.head_dim if name[0] in "qk" else model.width
                setattr(layer, name, self._copy(getattr(layer, name), 4 * floats))
            layers += bytes(layer)
        model.layers = ctypes.cast(self._put(layers), type(model.layers))
        self._move(model.embedding, model.head, model.screen.estimates)
        model.screen.slack = self._copy(model.screen.slack, 4 * model.head.count * self._panel)
        model.final_norm = self._copy(model.final_norm, 4 * model.width)
        return self._put(bytes(model))

    def _move(self, *matrices):
        for one in matrices:
            columns = one.count * self._panel
            size = {
                abi.FLOAT32: 4 * one.depth,
                abi.BFLOAT16: 2 * one.depth,
                abi.INT8: one.depth + one.depth % 2,
            }
            one.panels = self._copy(one.panels, columns * size[one.storage])
            one.scales = self._copy(one.scales, 4 * columns)
            one.bias = self._copy(one.bias, 4 * columns)

    def _request(self, model, request):
        request = abi.Request.from_buffer_copy(request)
        floats = request.capacity * (2 * model.head_dim + -model.head_dim % self._panel)
        size = (2 if model.narrow else 4) * floats * model.layer_count * model.kv_heads
        request.cache = self._copy(request.cache, size, written=True)
        return bytes(request)

    def _put(self, content):
        self._memory += bytes(-len(self._memory) % 64) + content
        return _BASE + len(self._memory) - len(content)

    def _copy(self, pointer, size, written=False):
        if not pointer:
            return None
        at = self._put(ctypes.string_at(pointer, size))
        if written:
            self._written.append((pointer, at - _BASE, size))
        return at

    def _call(self, *words):
        self._file.write_bytes(self._memory)
        subprocess.run([*self._command, self._file, *map(str, (_BASE, *words))], check=True)
        after = self._file.read_bytes()
        for pointer, start, size in self._written:
            ctypes.memmove(pointer, after[start : start + size], size)
