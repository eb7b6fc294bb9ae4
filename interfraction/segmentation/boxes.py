"""A box is (..., 2, 3): the low and high corner of a region in (z, y, x), in voxels from the map's edge."""

import torch
from torch import Tensor

# Of an anchor's sides: a cube, an upright organ, a wide one, and a cord.
ANCHOR_SHAPES = ((1.0, 1.0, 1.0), (1.5, 0.8, 0.8), (0.8, 0.85, 1.5), (3.5, 0.5, 0.4))
ANCHOR_STRIDES = 4.0  # the side of the cube
LARGEST_STEP = 2.5  # of the logarithm of a side


def anchors(shape: tuple[int, ...], stride: int, device: torch.device) -> Tensor:
    """Return the anchor boxes of a feature map, ordered by position and then by shape."""
    centres = (torch.cartesian_prod(*(torch.arange(n, device=device) for n in shape)) + 0.5) * stride
    half = torch.tensor(ANCHOR_SHAPES, device=device) * ANCHOR_STRIDES * stride / 2
    return torch.stack([centres[:, None] - half, centres[:, None] + half], 2).flatten(0, 1)


def boxes_of(masks: Tensor) -> Tensor:
    """Return the box around each mask (n, z, y, x). That of an empty mask has no volume."""
    solid = masks.view(torch.uint8)
    planes = solid.amax(1)
    filled = solid.flatten(2).amax(2), planes.amax(2), planes.amax(1)
    low = torch.stack([line.argmax(1) for line in filled], 1)
    high = torch.stack([line.shape[1] - line.flip(1).argmax(1) for line in filled], 1)
    return torch.stack([low, high], 1).float() * filled[0].amax(1)[:, None, None]


def sides(boxes: Tensor) -> Tensor:
    """Return each box's extent along z, y and x."""
    return boxes[..., 1, :] - boxes[..., 0, :]


def iou(first: Tensor, second: Tensor) -> Tensor:
    """Return the intersection over union of boxes, which broadcast against each other."""
    low, high = torch.maximum(first[..., 0, :], second[..., 0, :]), torch.minimum(first[..., 1, :], second[..., 1, :])
    common = (high - low).clamp(min=0).prod(-1)
    return common / (sides(first).prod(-1) + sides(second).prod(-1) - common).clamp(min=1e-6)


def steps_between(start: Tensor, goal: Tensor) -> Tensor:
    """Return the regression targets (..., 2, 3): the centre's shift in sides of `start`, and each side's log ratio."""
    return torch.stack([(goal - start).mean(-2) / sides(start), (sides(goal) / sides(start)).log()], -2)


def stepped(start: Tensor, steps: Tensor) -> Tensor:
    """Apply regression outputs to boxes, which is the inverse of `steps_between`."""
    centre = start.mean(-2) + steps[..., 0, :] * sides(start)
    half = sides(start) * steps[..., 1, :].clamp(-LARGEST_STEP, LARGEST_STEP).exp() / 2
    return torch.stack([centre - half, centre + half], -2)


def within(boxes: Tensor, shape: tuple[int, ...], share: float = 0.0, voxels: float = 0.0) -> Tensor:
    """Grow boxes by a `share` of each side and some `voxels`, round them, and clip them to a map. None is empty."""
    size, margin = boxes.new_tensor(shape), sides(boxes) * share + voxels
    low = (boxes[..., 0, :] - margin).round().clamp(min=0).minimum(size - 1)
    return torch.stack([low, (boxes[..., 1, :] + margin).round().minimum(size).maximum(low + 1)], -2)


def slices(box: Tensor) -> tuple[slice, ...]:
    """Return the array slices that pick out a box of whole voxels."""
    return tuple(slice(*ends) for ends in box.long().T.tolist())


def align(maps: Tensor, boxes: Tensor, stride: int, cells: int) -> Tensor:
    """Apply ROI alignment to a map (channel, z, y, x), giving (box, channel, cells, cells, cells).

    Boxes follow the axes, so this is three matrix products. A cell that spans several positions averages them.
    """
    channels, *shape = maps.shape
    z, y, x = (_weights(boxes[:, :, axis] / stride, n, cells).to(maps.dtype) for axis, n in enumerate(shape))
    found = z.flatten(0, 1) @ maps.movedim(0, -1).reshape(shape[0], -1)
    found = y[:, None] @ found.view(len(boxes), cells, shape[1], -1)
    return (x[:, None, None] @ found.view(len(boxes), cells, cells, shape[2], channels)).movedim(-1, 1)


def _weights(ends: Tensor, count: int, cells: int) -> Tensor:
    step = (ends[:, 1:] - ends[:, :1]) / cells
    at = ends[:, :1] + step * (torch.arange(cells, device=ends.device) + 0.5) - 0.5
    distance = (at.clamp(0, count - 1)[..., None] - torch.arange(count, device=ends.device)).abs()
    weights = ((step.clamp(min=1)[..., None] + 1) / 2 - distance).clamp(0, 1)
    return weights / weights.sum(2, keepdim=True)
