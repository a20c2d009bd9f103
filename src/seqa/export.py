"""A policy as one ONNX file, from the camera's pixels to the environment's actions."""

import contextlib
import logging
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

from seqa.errors import SeqaError
from seqa.files import write_atomically
from seqa.plugins import require_extra
from seqa.policy import Policy


class Deployed(nn.Module):
    def __init__(self, policy: Policy, stacks: bool) -> None:
        super().__init__()
        self.method, self.interface, self.stacks = policy.method, policy.interface, stacks

    def forward(self, pixels: Tensor, state: Tensor | None = None) -> Tensor:
        if self.stacks:
            frames = self.interface.frames(pixels.flatten(0, 1))
            frames = frames.reshape(pixels.shape[0], -1, *frames.shape[2:])
        else:
            frames = self.interface.frames(pixels)
        state = torch.zeros(pixels.shape[0], 0) if state is None else state
        return self.interface.scale_action(self.method.mean_action(frames, state))


def export(policy: Policy, path: Path) -> dict[str, tuple[object, ...]]:
    """Write the file, and return the shapes of its inputs and its output."""
    if path.suffix.lower() != ".onnx":
        raise SeqaError(f"Cannot export to {path}. Name a file that ends in .onnx.")
    require_extra("onnxscript", "onnx")
    interface = policy.interface
    kind = torch.uint8 if interface.image_range == "bytes" else torch.float32
    pixels = torch.zeros(2, *interface.image_shape, dtype=kind)
    # A graph has no memory, so single frames come in with their history, oldest first.
    stacks = interface.frames(pixels).shape[1] < 3 * interface.frame_stack
    if stacks:
        pixels = torch.stack([pixels] * interface.frame_stack, 1)
    inputs = {"pixels": pixels}
    if interface.state_size:
        inputs["state"] = torch.zeros(2, interface.state_size)
    batch = torch.export.Dim("batch")
    with warnings.catch_warnings(action="ignore"), contextlib.ExitStack() as undo:
        exporter_log = logging.getLogger("torch.onnx")
        undo.callback(exporter_log.setLevel, exporter_log.level)
        exporter_log.setLevel(logging.ERROR)
        program = torch.onnx.export(
            Deployed(policy, stacks).eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=["action"],
            dynamic_shapes=[{0: batch} for _ in inputs],
            verbose=False,
        )
    assert program is not None
    program.model.metadata_props["action_repeat"] = str(policy.settings.action_repeat)
    write_atomically(path, program.model_proto.SerializeToString())
    shapes = inputs | {"action": torch.tensor([interface.action_low])}
    return {name: ("batch", *tensor.shape[1:]) for name, tensor in shapes.items()}
