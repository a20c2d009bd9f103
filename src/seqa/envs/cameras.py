"""The camera modes of DMC-GB2 (Almuzairee et al. 2024)."""

import numpy as np

from seqa.envs.tasks import SHIFT_RANGES

COUNT = 100


def turn(axis: int, degrees: float) -> np.ndarray:
    """A right-handed rotation about x (0), y (1) or z (2)."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    plane = [(axis + 1) % 3, (axis + 2) % 3]
    matrix = np.eye(3)
    matrix[np.ix_(plane, plane)] = [[cos, -sin], [sin, cos]]
    return matrix


def rotations(mode: str, domain: str, seed: int) -> np.ndarray:
    """The rotations that right-multiply the camera's orientation, in the order played."""
    easy = mode.endswith("easy")
    matrices = np.tile(np.eye(3), (COUNT, 1, 1))
    if "shift" in mode:
        (a0, a1), (b0, b1) = SHIFT_RANGES[domain]
        corners = np.array([(a0, b0), (a1, b0), (a1, b1), (a0, b1)]) / (1.5 if easy else 1)
        edges = np.linspace(corners, np.roll(corners, -1, 0), COUNT // 4, endpoint=False, axis=1)
        matrices = matrices @ [turn(1, a) @ turn(0, b) for a, b in edges.reshape(-1, 2)]
    if "rotate" in mode:
        angles = np.linspace(-180, 180, COUNT, endpoint=False) / (2 if easy else 1)
        matrices = matrices @ [turn(2, angle) for angle in angles]
    np.random.RandomState(seed).shuffle(matrices)
    return matrices
