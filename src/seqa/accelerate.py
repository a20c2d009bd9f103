"""Device, precision, compilation and CUDA graphs. No other module knows about them."""

import contextlib
import ctypes
import gc
import logging
import os
import platform
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor

from seqa.config import Settings
from seqa.errors import SeqaError, describe
from seqa.native import collection_paused, load_triton

log = logging.getLogger("seqa")
T = TypeVar("T")
load_triton()


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else "cpu"
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise SeqaError(
            f"Cannot use device {name!r} ({describe(error)}). Give --device cpu."
        ) from error


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware computes in bfloat16. Emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    features = torch.cpu.get_capabilities() if device.type == "cpu" else {}
    return bool(features.get("avx512_bf16") or features.get("amx_bf16"))


def choose_precision(settings: Settings) -> str:
    if settings.precision != "auto":
        return settings.precision
    return "bfloat16" if has_bfloat16(choose_device(settings.device)) else "float32"


def keep_freed_memory() -> None:
    """Stop glibc from handing each large tensor back to the kernel, to fault it in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        for option in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(option, 2**30)


def full_precision(tensor: Tensor) -> contextlib.AbstractContextManager[Any]:
    """Keeps a block in float32: bfloat16 steps by 2 where Q-values are several hundred."""
    return torch.autocast(tensor.device.type, enabled=False)


def conv_input(images: Tensor) -> Tensor:
    """Images in the convolutions' type and layout. Casting first halves the bytes transposed."""
    if torch.is_autocast_enabled(images.device.type):
        images = images.to(torch.bfloat16)
    return images.contiguous(memory_format=torch.channels_last)


def attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    if query.is_cpu:  # PyTorch's fused CPU kernel takes twice as long in bfloat16
        return ((query * query.shape[-1] ** -0.5) @ key.mT).softmax(-1) @ value
    return F.scaled_dot_product_attention(query[:, None], key[:, None], value[:, None])[:, 0]


def can_branch(tensor: Tensor) -> bool:
    """Whether a value may decide what runs: not on a GPU, nor while compiling or exporting."""
    return tensor.is_cpu and not torch.compiler.is_compiling()


def uncompiled(function: Callable[..., T]) -> Callable[..., T]:
    """Marks code that the compiler cannot trace. A CUDA graph still records it."""

    def call(*args: Any) -> T:
        traced = torch.compiler.is_compiling()
        return (torch.compiler.disable(function) if traced else function)(*args)

    return call


def random_state(device: torch.device) -> dict[str, Tensor]:
    state = {"cpu": torch.get_rng_state()}
    if device.type != "cpu":
        state[device.type] = torch.get_device_module(device).get_rng_state(device)
    return state


def set_random_state(state: dict[str, Tensor], device: torch.device) -> None:
    torch.set_rng_state(state["cpu"])
    if device.type != "cpu" and device.type in state:
        torch.get_device_module(device).set_rng_state(state[device.type], device)


@contextlib.contextmanager
def isolated_randomness(device: torch.device, seed: int | None = None) -> Iterator[None]:
    """What the block draws from PyTorch's generators is forgotten after it."""
    before = random_state(device)
    try:
        if seed is not None:
            seeded = {kind: torch.Generator(kind).manual_seed(seed).get_state() for kind in before}
            set_random_state(seeded, device)
        yield
    finally:
        set_random_state(before, device)


@contextlib.contextmanager
def rehearsal(tensors: Sequence[Tensor], device: torch.device) -> Iterator[None]:
    """Undoes what the block does to these tensors, and to the random generators."""
    saved = [tensor.detach().clone() for tensor in tensors]
    try:
        with isolated_randomness(device):
            yield
    finally:
        for tensor, before in zip(tensors, saved, strict=True):
            tensor.detach().copy_(before)


class Accelerator:
    """How one learner runs. Its methods wrap plain functions of tensors."""

    def __init__(self, settings: Settings) -> None:
        self.device = choose_device(settings.device)
        self.cuda = self.device.type == "cuda"
        self.precision = choose_precision(settings)
        self.bfloat16 = self.precision == "bfloat16"
        self.compiling = self.cuda if settings.compile is None else settings.compile
        self.capturing = self.cuda and settings.cuda_graphs
        # Its own: freeing a graph frees its stream's cuBLAS workspace, which others would share.
        self.stream = torch.cuda.Stream(self.device) if self.cuda else None
        self.deterministic = settings.deterministic
        self.threads = settings.threads
        if self.device.type == "mps":
            self.compiling = False
            log.warning("Apple's MPS runs without compilation.")
        keep_freed_memory()

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """PyTorch's process-wide switches, for the length of a block."""
        with contextlib.ExitStack() as undo:
            if self.threads:
                undo.callback(torch.set_num_threads, torch.get_num_threads())
                torch.set_num_threads(self.threads)
            if self.cuda:
                undo.enter_context(torch.cuda.device(self.device))
                cudnn = torch.backends.cudnn
                undo.callback(setattr, cudnn, "benchmark", cudnn.benchmark)
                cudnn.benchmark = not self.deterministic
            if self.deterministic:
                os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
                before = torch.are_deterministic_algorithms_enabled()
                undo.callback(torch.use_deterministic_algorithms, before)
                torch.use_deterministic_algorithms(True)
            yield

    def loss(self, function: Callable[..., T]) -> Callable[..., T]:
        """Run a loss in mixed precision, compiled for as long as compiling works."""

        def mixed(*args: Any) -> T:
            # Cached casts would outlive a graph's capture.
            with torch.autocast(self.device.type, torch.bfloat16, self.bfloat16, not self.cuda):
                return function(*args)

        if not self.compiling:
            return mixed
        compiled = torch.compile(mixed, dynamic=False)
        return lambda *args: (compiled if self.compiling else mixed)(*args)

    def step(self, function: Callable[..., T], state: Sequence[Tensor] = ()) -> "Step[T]":
        return Step(self, function, state)


class Step(Generic[T]):
    """A function of fixed-shape tensors that may change `state` in place.

    On CUDA it is captured at its first call, checked against an eager call, and replayed from then
    on, so each result is valid only until the next call.
    """

    def __init__(
        self, owner: Accelerator, function: Callable[..., T], state: Sequence[Tensor]
    ) -> None:
        self.owner, self.function, self.state = owner, function, state
        self.ready = False
        self.graph: torch.cuda.CUDAGraph | None = None
        self.inputs: list[Tensor] = []

    def __call__(self, *inputs: Tensor) -> T:
        if not self.ready:
            self.prepare(inputs)
        if self.graph is None:
            return self.function(*(tensor.to(self.owner.device) for tensor in inputs))
        for static, tensor in zip(self.inputs, inputs, strict=True):
            static.copy_(tensor, non_blocking=True)
        self.graph.replay()
        return self.outputs

    def prepare(self, inputs: Sequence[Tensor]) -> None:
        owner = self.owner
        self.inputs = [tensor.to(owner.device).clone() for tensor in inputs]
        if owner.compiling:
            try:
                with (
                    rehearsal(self.state, owner.device),
                    torch._dynamo.config.patch(recompile_limit=256),
                    # Or the heads' backward pass could be traced in bfloat16.
                    torch._functorch.config.patch(backward_pass_autocast="off"),
                ):
                    self.function(*self.inputs)
            except Exception as error:  # a missing compiler or an old GPU fails in many ways
                owner.compiling = False
                log.warning("Training without compilation, which failed: %s", describe(error))
        if owner.capturing:
            try:
                self.graph = self.capture()
            except RuntimeError as error:
                owner.capturing = False
                log.warning("Training without CUDA graphs, which failed: %s", describe(error))
        self.ready = True

    def effect(self, call: Callable[[], T]) -> list[Tensor]:
        """What a call returns and adds to the state. The call is then undone."""
        before = [tensor.detach().clone() for tensor in self.state]
        with rehearsal(self.state, self.owner.device):
            result = call()
            changes = [now.float() - old for now, old in zip(self.state, before, strict=True)]
            return [*changes, result.clone()] if isinstance(result, Tensor) else changes

    def capture(self) -> torch.cuda.CUDAGraph:
        def eager() -> T:
            return self.function(*self.inputs)

        def replay() -> T:
            graph.replay()
            return self.outputs

        stream, graph = self.owner.stream, torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        try:
            with torch.cuda.stream(stream):
                self.effect(eager)  # cuDNN picks its kernels, and lazy buffers are allocated
                expected, again = self.effect(eager), self.effect(eager)
                with isolated_randomness(self.owner.device), recording(graph, stream):
                    self.outputs = eager()
                if not agrees(self.effect(replay), expected, again):
                    raise RuntimeError("a replay differs from the eager call")
        finally:
            torch.cuda.synchronize()
        return graph


@contextlib.contextmanager
def recording(graph: torch.cuda.CUDAGraph, stream: torch.cuda.Stream | None) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        # Another learner's dead graph, freed in mid-capture, would spoil this one.
        gc.collect()
        undo.enter_context(collection_paused())
        undo.enter_context(
            torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local")
        )
        # A read on the host then raises before it reaches CUDA, whose state stays sound.
        undo.callback(torch.cuda.set_sync_debug_mode, torch.cuda.get_sync_debug_mode())
        with warnings.catch_warnings(action="ignore"):
            torch.cuda.set_sync_debug_mode("error")
        yield


def agrees(found: list[Tensor], expected: list[Tensor], again: list[Tensor]) -> bool:
    """Kernels that add in no fixed order differ between calls, by about as much as `again` does."""
    wrong = [
        (one - other).norm() > 4 * (repeat - other).norm() + 0.25 * other.norm() + 1e-6
        for one, other, repeat in zip(found, expected, again, strict=True)
    ]
    lost = [
        one.isnan().any() > other.isnan().any() for one, other in zip(found, expected, strict=True)
    ]
    return not torch.stack(wrong + lost).any()
