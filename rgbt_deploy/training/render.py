"""From a batch's plan to the network's inputs: in a few large operations on a GPU, and with OpenCV on a CPU."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rgbt_deploy.frames.geometry import PAD_VALUE
from rgbt_deploy.spec.model import Port
from rgbt_deploy.training.augment import Plan


def render_batched(tiles: Tensor, plan: Plan, ports: Sequence[Port]) -> dict[str, Tensor]:
    """`tiles` is (B, 4, H, W, C) uint8: the frames that the plan names."""
    count, _, height, width, channels = tiles.shape
    ys, xs = (torch.arange(side, device=tiles.device) + 0.5 for side in (height, width))
    ys = ys[:, None]
    colour = plan.colour[:, :, None, None]
    left, top, right, bottom = plan.inner[..., None, None].unbind(2)
    shown = ((xs > left) & (xs < right)) & ((ys > top) & (ys < bottom))
    # Not a matrix product: with so few channels it is slow, and TF32 would round it.
    pixels = torch.addcmul(colour[..., -1], tiles[..., :1], colour[..., 0])
    for channel in range(1, channels):
        pixels.addcmul_(tiles[..., channel, None], colour[..., channel])
    pixels.clamp_(0, 255).sub_(PAD_VALUE).mul_(shown[..., None])  # the padding is zero, as is all beyond the sheet
    sheets = pixels.view(count, 2, 2, height, width, channels).permute(0, 5, 1, 3, 2, 4)
    sheets = sheets.reshape(count, channels, 2 * height, 2 * width).split([port.channels for port in ports], 1)
    inputs = {}
    for port, sheet, view in zip(ports, sheets, plan.views[..., None, None].unbind(1)):
        x, y = (row[:, 0] * xs + row[:, 2] + row[:, 1] * ys for row in view.unbind(1))
        sampled = functional.grid_sample(sheet, torch.stack([x / width - 1, y / height - 1], 3), align_corners=False)
        inputs[port.name] = ((sampled + PAD_VALUE) / 255).contiguous(memory_format=torch.channels_last)
    return inputs


def render_host(pixels: np.ndarray, plan: Plan, ports: Sequence[Port]) -> dict[str, Tensor]:
    """The twin of `render_batched`, from all of a shard's frames. On a CPU it is several times faster."""
    count = len(plan.frames)
    height, width, channels = pixels.shape[1:]
    pictures = [np.empty((count, height, width, port.channels), np.uint8) for port in ports]
    starts = np.cumsum([0] + [port.channels for port in ports]).tolist()
    sheet = np.empty((2 * height, 2 * width, channels), np.uint8)
    for index in range(count):
        sheet.fill(PAD_VALUE)
        for place, (left, top, right, bottom) in enumerate(plan.inner[index].astype(int).tolist()):
            if right > left:
                frame = pixels[plan.frames[index, place], top:bottom, left:right]
                tile = sheet[place // 2 * height :, place % 2 * width :][top:bottom, left:right]
                tile[:] = cv2.transform(frame, plan.colour[index, place]).reshape(tile.shape)
        for picture, start, view in zip(pictures, starts, plan.views[index].astype(float)):
            view[:, 2] += view[:, :2].sum(1) / 2 - 0.5  # OpenCV has pixel centres at whole numbers
            own = np.empty((*sheet.shape[:2], picture.shape[3]), np.uint8)
            cv2.mixChannels([sheet], [own], [n for to in range(own.shape[2]) for n in (start + to, to)])
            flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            warped = cv2.warpAffine(own, view, (width, height), flags=flags, borderValue=(PAD_VALUE,) * 3)
            picture[index] = warped.reshape(picture.shape[1:])
    return {port.name: torch.from_numpy(picture).permute(0, 3, 1, 2) / 255 for port, picture in zip(ports, pictures)}
