"""The augmentations, written plainly. They draw their random numbers in the package's order."""

import math

import torch
import torch.nn.functional as F


def crops(images, corners, size):
    windows = images.unfold(2, size, 1).unfold(3, size, 1)
    return windows[torch.arange(len(images), device=images.device), :, corners[:, 0], corners[:, 1]]


def crop(images, size):
    corners = torch.randint(images.shape[-1] - size + 1, (len(images), 2), device=images.device)
    return crops(images, corners, size).contiguous()


def shift(images, pad):
    return crop(F.pad(images, [pad] * 4, mode="replicate"), images.shape[-1])


def photographs(images, bank):
    return bank[torch.randint(len(bank), (len(images),), device=images.device)]


def scenery(images, bank):
    scene = crop(photographs(images, bank), images.shape[-1]).to(images.dtype) / 255
    return scene.repeat(1, images.shape[1] // 3, 1, 1)


def overlay(images, bank):
    return 0.5 * images + 0.5 * scenery(images, bank)


def moving_overlay(images, bank):
    size, scenes = images.shape[-1], photographs(images, bank)
    reach = round(size * 6 / 84)
    velocity = torch.randint(-reach, reach + 1, (len(images), 2), device=images.device)
    centre = (bank.shape[-1] - size) // 2
    frames = [crops(scenes, centre + i * velocity, size) for i in range(images.shape[1] // 3)]
    return 0.5 * images + 0.5 * torch.cat(frames, 1).to(images.dtype) / 255


def conv(images):
    kernels = torch.randn(len(images), 3, 3, 3, 3, device=images.device).to(images.dtype)
    padded = F.pad(images, [1] * 4, mode="replicate").unflatten(1, (-1, 3))
    mixed = [F.conv2d(frames, kernel) for frames, kernel in zip(padded, kernels, strict=True)]
    return torch.stack(mixed).flatten(1, 2).sigmoid()


def rotate(images):
    angle = (torch.rand(len(images), device=images.device).to(images.dtype) * 2 - 1) * math.pi
    rows = [angle.cos(), -angle.sin(), 0 * angle, angle.sin(), angle.cos(), 0 * angle]
    grid = F.affine_grid(torch.stack(rows, 1).view(-1, 2, 3), images.shape, align_corners=False)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)


def sada_mixture(images, bank):
    """0 conv, 1 conv then overlay, 2 overlay, 3 rotate, 4 rotate then big shift, 5 big shift."""
    choice = torch.randint(6, (len(images),), device=images.device)
    stages = [
        (conv, (0, 1)),
        (lambda x: overlay(x, bank), (1, 2)),
        (rotate, (3, 4)),
        (lambda x: shift(x, round(x.shape[-1] * 16 / 84)), (4, 5)),
    ]
    for stage, (one, other) in stages:
        chosen = (choice == one) | (choice == other)
        images = torch.where(chosen[:, None, None, None], stage(images), images)
    return images
