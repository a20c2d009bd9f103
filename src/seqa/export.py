"""A policy as one ONNX file, from the camera's pixels to the environment's actions."""

import contextlib
import json
import logging
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

from seqa.errors import SeqaError
from seqa.files import write_atomically
from seqa.plugins import require_extra
from seqa.policy import Policy

OPSET = 18
UNITS = {"bytes": "0 to 255", "unit": "0 to 1", "signed": "-1 to 1"}


class Deployed(nn.Module):
    def __init__(self, policy: Policy, stacks: bool) -> None:
        super().__init__()
        self.method, self.interface, self.stacks = policy.method, policy.interface, stacks

    def forward(self, inputs: list[Tensor]) -> Tensor:
        images, batch = inputs[: len(self.interface.cameras)], inputs[0].shape[0]
        if self.stacks:
            frames = self.interface.frames([image.flatten(0, 1) for image in images])
            frames = frames.reshape(batch, -1, *frames.shape[2:])
        else:
            frames = self.interface.frames(images)
        state = inputs[-1] if self.interface.state_size else torch.zeros(batch, 0)
        return self.interface.scale_action(self.method.mean_action(frames, state))


def metadata(policy: Policy, names: list[str], stacks: bool) -> dict[str, str]:
    """All that a program without seqa needs to drive the file. Each value is JSON."""
    interface = policy.interface
    images = {
        name: {
            "key": camera.key,
            "axes": "b" + "t" * stacks + camera.layout,
            "range": UNITS.get(camera.range, camera.range),
        }
        for name, camera in zip(names, interface.cameras, strict=False)
    }
    facts = {
        "action_repeat": policy.settings.action_repeat,
        "frame_stack": interface.frame_stack,
        "frame_order": "oldest first; an episode's first frame is repeated",
        "colour_order": "RGB",
        "images": images,
        "state": interface.state_sizes,
        "action_low": interface.action_low,
        "action_high": interface.action_high,
    }
    return {name: json.dumps(value) for name, value in facts.items()}


def export(policy: Policy, path: Path) -> dict[str, tuple[object, ...]]:
    """Write the file, and return the shapes of its inputs and its output."""
    if path.suffix.lower() != ".onnx":
        raise SeqaError(f"Cannot export to {path}. Name a file that ends in .onnx.")
    require_extra("onnxscript", "onnx")
    interface, cameras = policy.interface, policy.interface.cameras
    images = [
        torch.zeros(2, *it.shape, dtype=torch.uint8 if it.range == "bytes" else torch.float32)
        for it in cameras
    ]
    # A graph has no memory, so single frames come in with their history, oldest first.
    stacks = interface.frames(images).shape[1] < 3 * policy.settings.planes
    if stacks:
        images = [torch.stack([image] * interface.frame_stack, 1) for image in images]
    names = [f"pixels.{camera.key}" for camera in cameras] if len(cameras) > 1 else ["pixels"]
    inputs = dict(zip(names, images, strict=True))
    if interface.state_size:
        inputs["state"] = torch.zeros(2, interface.state_size)
    batch = torch.export.Dim("batch")
    with warnings.catch_warnings(action="ignore"), contextlib.ExitStack() as undo:
        exporter_log = logging.getLogger("torch.onnx")
        undo.callback(exporter_log.setLevel, exporter_log.level)
        exporter_log.setLevel(logging.ERROR)
        program = torch.onnx.export(
            Deployed(policy, stacks).eval(),
            (list(inputs.values()),),
            input_names=list(inputs),
            output_names=["action"],
            dynamic_shapes=([{0: batch} for _ in inputs],),
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    program.model.metadata_props.update(metadata(policy, names, stacks))
    write_atomically(path, program.model_proto.SerializeToString())
    shapes = inputs | {"action": torch.tensor([interface.action_low])}
    return {name: ("batch", *tensor.shape[1:]) for name, tensor in shapes.items()}
