"""The 3D mask-scoring R-CNN of Dai et al. (Med. Phys. 2021) takes one image at a time.

A patient has each organ once, so proposals are ranked organ by organ, and none need be suppressed.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from interfraction.segmentation import boxes
from interfraction.segmentation.pyramid import CompactPyramid, Levels, PaperPyramid
from interfraction.training.layers import enlarged, plain, silent

PROPOSING_STRIDES = (4, 8, 16, 32)
BOX_STRIDE, BOX_CELLS = 4, 6
PROPOSALS = 3  # for each organ
MARGIN = 0.08, 2.0  # around a refined box, for its mask: a share of each side, and voxels
LEAST_CLASS_PROBABILITY = 0.05
LEAST_SHARE_OF_BEST_SCORE = 0.8
RARE = -4.0  # the logit that a class starts from


@dataclass(frozen=True, eq=False)
class Proposals:
    """Proposals are the region proposal network's output: a score and a box regression for each anchor."""

    anchors: Tensor
    logits: Tensor  # (anchor, organ)
    steps: Tensor  # (anchor, 2, 3)

    def best(self, count: int, shape: tuple[int, ...]) -> Tensor:
        """Return the likeliest boxes of each organ, as (organ, count, 2, 3)."""
        chosen = self.logits.detach().T.topk(count).indices
        return boxes.within(boxes.stepped(self.anchors[chosen], self.steps.detach()[chosen]), shape)


@dataclass(frozen=True, eq=False)
class Masks:
    """Masks are the output of the mask and scoring heads for some regions."""

    regions: Tensor
    logits: list[Tensor]  # at each voxel of each region
    score_logits: Tensor

    @property
    def scores(self) -> Tensor:
        """Return the predicted IoU of each mask with its whole organ."""
        return self.score_logits.sigmoid()


class MaskScoringRCNN(nn.Module):
    """In the network as published, each mask comes from the mask head alone, in a cube of `cells`."""

    multiple = 2  # of the input's size
    pyramid: type[PaperPyramid | CompactPyramid] = PaperPyramid
    cells, width = 32, 32

    def __init__(self, channels: int, classes: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.organs, width = classes - 1, self.width
        self.backbone = self.pyramid(channels, classes, widths)
        widths_at, shapes = self.backbone.widths, len(boxes.ANCHOR_SHAPES)
        self.mask_stride = min(widths_at)
        self.lateral = nn.ModuleList(plain(widths_at[stride], 32, kernel=1) for stride in PROPOSING_STRIDES)
        self.rpn_classes = nn.Sequential(plain(32, 32), silent(nn.Conv3d(32, shapes * self.organs, 1), RARE))
        self.rpn_boxes = nn.Sequential(plain(32, 32), silent(nn.Conv3d(32, shapes * 6, 1)))
        self.rcnn_classes, self.rcnn_boxes = (
            nn.Sequential(
                *(plain(widths_at[BOX_STRIDE], 32, kernel=1), plain(32, 32), plain(32, 32, 2), nn.Flatten()),
                silent(nn.Linear(32 * (BOX_CELLS // 2) ** 3, outputs), bias),
            )
            for outputs, bias in ((self.organs, RARE / 2), (6 * self.organs, 0))
        )
        features = widths_at[self.mask_stride]
        self.mask_head = nn.Sequential(
            *(plain(features, width), plain(width, width), plain(width, width)),
            silent(nn.Conv3d(width, self.organs, 1)),
        )
        self.score_head = nn.Sequential(
            *(plain(features + 1, width, 2), plain(width, width), plain(width, width, 2), plain(width, width)),
            *(plain(width, width, 2), nn.Flatten(), silent(nn.Linear(width * (-(-self.cells // 8)) ** 3, self.organs))),
        )

    def propose(self, levels: Levels) -> Proposals:
        """Run the region proposal network on the levels of the feature pyramid."""
        anchors, logits, steps = [], [], []
        for stride, lateral in zip(PROPOSING_STRIDES, self.lateral, strict=True):
            maps = lateral(levels[stride])
            anchors.append(boxes.anchors(maps.shape[2:], stride, maps.device))
            logits.append(self.rpn_classes(maps).movedim(1, -1).reshape(-1, self.organs))
            steps.append(self.rpn_boxes(maps).movedim(1, -1).reshape(-1, 2, 3))
        return Proposals(torch.cat(anchors), torch.cat(logits).float(), torch.cat(steps).float())

    def refine(self, levels: Levels, regions: Tensor, organs: Tensor) -> tuple[Tensor, Tensor]:
        """Run the R-CNN head, giving each region's logit for every organ and the steps to its own organ's box."""
        # With some surroundings, or it could not see that an organ goes on beyond its box.
        around = regions + boxes.sides(regions)[:, None] * regions.new_tensor([[-0.25], [0.25]])
        maps = boxes.align(levels[BOX_STRIDE][0], around, BOX_STRIDE, BOX_CELLS)
        steps = self.rcnn_boxes(maps).float().view(len(regions), self.organs, 2, 3)
        return self.rcnn_classes(maps).float(), steps[torch.arange(len(regions)), organs] / 4

    def mask(self, logits: Tensor, levels: Levels, refined: Tensor, organs: Tensor) -> Masks:
        """Run the mask and scoring heads on refined boxes, each for its own organ."""
        regions, each = boxes.within(refined, logits.shape[2:], *MARGIN), torch.arange(len(refined))
        maps = boxes.align(levels[self.mask_stride][0], regions, self.mask_stride, self.cells)
        cubes = self.mask_head(maps)[each, organs].float()
        pasted = [
            self._paste(cube, logits.detach()[0][:, *boxes.slices(region)], organ)
            for cube, region, organ in zip(cubes, regions, organs.tolist(), strict=True)
        ]
        probabilities = [mask.detach().sigmoid() for mask in pasted]
        shown = torch.cat([enlarged(mask[None, None], cubes.shape[1:]) for mask in probabilities]).to(maps.dtype)
        scores = self.score_head(torch.cat([maps.detach(), shown], 1))[each, organs].float()
        return Masks(regions, pasted, scores + torch.stack(list(map(self._first_score, probabilities))))

    def segment(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """Return the probability (class, z, y, x) of the background and each organ, and each predicted IoU."""
        logits, levels = self.backbone(image)
        shape = logits.shape[2:]
        regions = self.propose(levels).best(PROPOSALS, shape).flatten(0, 1)
        organs = torch.arange(self.organs, device=image.device).repeat_interleave(PROPOSALS)
        for _ in range(2):
            classes, steps = self.refine(levels, regions, organs)
            regions = boxes.within(boxes.stepped(regions, steps), shape)
        probabilities, scores = torch.zeros(logits.shape[1:], device=image.device), regions.new_zeros(self.organs)
        for organ in range(self.organs):
            if (own := (organs == organ) & (classes[:, organ].sigmoid() >= LEAST_CLASS_PROBABILITY)).any():
                masks = self.mask(logits, levels, regions[own], organs[own])
                scores[organ] = consolidate(masks, probabilities[organ + 1])
        probabilities[0] = 1 - probabilities[1:].amax(0)
        return probabilities, scores

    def _paste(self, cube: Tensor, backbone: Tensor, organ: int) -> Tensor:
        return enlarged(cube[None, None], backbone.shape[1:])[0, 0]

    def _first_score(self, probabilities: Tensor) -> Tensor:
        return probabilities.new_zeros(())


class CompactMaskScoringRCNN(MaskScoringRCNN):
    """On a CPU an affordable cube is too coarse for a bowel, so these heads correct the backbone's output."""

    pyramid = CompactPyramid
    cells, width = 10, 16

    def _paste(self, cube: Tensor, backbone: Tensor, organ: int) -> Tensor:
        """Add the backbone's own log odds for the organ."""
        rival = torch.cat([backbone[: organ + 1], backbone[organ + 2 :]]).amax(0)
        return super()._paste(cube, backbone, organ) + backbone[organ + 1].float() - rival.float()

    def _first_score(self, probabilities: Tensor) -> Tensor:
        """Return the logit of the IoU that the mask would have if its probabilities were true."""
        inside = probabilities > 0.5
        common = (probabilities * inside).sum()
        return (common / (probabilities.sum() + inside.sum() - common + 1)).logit(0.01)


def consolidate(masks: Masks, probabilities: Tensor) -> Tensor:
    """Write the score-weighted mean of an organ's best masks into `probabilities`, and return its score."""
    weights = masks.scores.clamp(min=1e-3)
    weights = weights * (weights >= LEAST_SHARE_OF_BEST_SCORE * weights.max())
    total = torch.zeros_like(probabilities)
    for region, logits, weight in zip(masks.regions, masks.logits, weights, strict=True):
        probabilities[boxes.slices(region)] += weight * logits.sigmoid()
        total[boxes.slices(region)] += weight
    probabilities /= total.clamp_(min=1e-6)
    return (weights * masks.scores).sum() / weights.sum()
