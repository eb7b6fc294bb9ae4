"""The mask-scoring R-CNN has five losses.

As printed, the paper's equation 4 is unbounded below and its equation 5 lacks a minus sign. Boxes learn by smooth L1
here, as in Faster R-CNN, and masks by binary cross-entropy.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from interfraction.imaging.resample import tensor
from interfraction.segmentation import boxes
from interfraction.segmentation.losses import binary_cross_entropy, segmentation_loss
from interfraction.segmentation.msrcnn import Masks, MaskScoringRCNN, Proposals
from interfraction.training.precision import mixed_precision

MATCHING_IOU = 0.5  # the paper's equation 3
NEAREST_ANCHORS = 6  # match an organ too: in 3D, many a box has no anchor that reaches MATCHING_IOU
REGIONS = 20  # that the R-CNN head learns from in a step
FLAT_LOGIT = 6.0
JITTER = 0.1  # of a true box's sides


def five_losses(
    network: MaskScoringRCNN,
    image: Tensor,
    shares: Tensor,
    known: Tensor,
    random: np.random.Generator,
    as_in_paper: bool,
) -> dict[str, Tensor]:
    """Return the backbone, RPN, R-CNN, mask and score losses by name, for a batch of one image."""
    with mixed_precision(image.device):
        logits, levels = network.backbone(image)
        proposals = network.propose(levels)
    losses = {"backbone": (binary_cross_entropy if as_in_paper else segmentation_loss)(logits, shares, known)}
    shares, known, shape = shares[0], known[0], image.shape[2:]
    true_boxes = boxes.boxes_of(shares > 0.5)
    present = (boxes.sides(true_boxes).amin(1) > 0).nonzero()[:, 0]
    losses["rpn"] = _rpn_loss(proposals, true_boxes, present, known)

    def jittered(organs: Tensor) -> Tensor:
        return boxes.stepped(true_boxes[organs], tensor(random.normal(0, JITTER, (len(organs), 2, 3)), image.device))

    # The best proposal of every organ, there or not, and then true boxes that are a little off.
    every = torch.arange(network.organs, device=image.device)
    extra = present[random.integers(len(present), size=max(REGIONS - len(every), 1))] if len(present) else present
    organs = torch.cat([every, extra])
    regions = torch.cat([proposals.best(1, shape)[:, 0], boxes.within(jittered(extra), shape)])
    with mixed_precision(image.device):
        classes, steps = network.refine(levels, regions, organs)
    overlaps = boxes.iou(regions[:, None], true_boxes)
    entropy = functional.binary_cross_entropy_with_logits(classes, (overlaps >= MATCHING_IOU).float(), reduction="none")
    near = overlaps.gather(1, organs[:, None])[:, 0] > 0.1
    losses["rcnn"] = (entropy * known).sum(1).mean() + _box_loss(steps[near], regions[near], true_boxes[organs[near]])
    if not len(present):
        return losses

    # Mostly in the network's own boxes, so that the scoring head sees the faults that it will meet.
    is_own = tensor(random.random(len(present)) < 0.7, image.device)[:, None, None] > 0
    refined = torch.where(is_own, boxes.stepped(regions, steps.detach())[present], jittered(present))
    with mixed_precision(image.device):
        masks = network.mask(logits, levels, refined, present)
    return losses | _mask_losses(masks, [shares[organ] for organ in present.tolist()], as_in_paper)


def _rpn_loss(proposals: Proposals, true_boxes: Tensor, present: Tensor, known: Tensor) -> Tensor:
    anchors, goals = proposals.anchors, true_boxes[present]
    # Of anchors that overlap alike, the most central is nearest.
    off_centre = ((anchors[:, None] - goals).mean(2) / boxes.sides(goals)).square().sum(2)
    overlaps = boxes.iou(anchors[:, None], goals)
    fit = overlaps * (1 - 0.1 * off_centre).clamp(min=0.1)
    matched = (overlaps >= MATCHING_IOU).scatter_(0, fit.topk(NEAREST_ANCHORS, dim=0).indices, True)
    wanted = torch.zeros_like(proposals.logits).index_copy_(1, present, matched.float())
    # Focal, since all but a few of the anchors are plain background.
    entropy = functional.binary_cross_entropy_with_logits(proposals.logits, wanted, reduction="none")
    focal = (entropy * (proposals.logits.sigmoid() - wanted).square() * known).sum() / wanted.sum().clamp(min=10)
    anchor, organ = matched.nonzero().T
    return focal + _box_loss(proposals.steps[anchor], anchors[anchor], goals[organ])


def _box_loss(steps: Tensor, start: Tensor, goal: Tensor) -> Tensor:
    errors = functional.smooth_l1_loss(steps, boxes.steps_between(start, goal), reduction="sum", beta=0.1)
    return errors / max(len(steps), 1)


def _mask_losses(masks: Masks, shares: list[Tensor], as_in_paper: bool) -> dict[str, Tensor]:
    errors, true_ious = [], []
    for region, logits, share in zip(masks.regions, masks.logits, shares, strict=True):
        truth, inside = share[boxes.slices(region)], logits.detach() > 0
        errors.append(functional.binary_cross_entropy_with_logits(logits, truth))
        if not as_in_paper:
            probabilities = logits.sigmoid()
            dice = (2 * (probabilities * truth).sum() + 1) / (probabilities.sum() + truth.sum() + 1)
            errors[-1] = errors[-1] + 1 - dice
        common = (inside & (truth > 0.5)).sum()
        true_ious.append(common / (inside.sum() + (share > 0.5).sum() - common))
    # The first masks are empty. A score that they drove far into the sigmoid's flat end would never come back.
    stuck = (masks.score_logits.abs() - FLAT_LOGIT).clamp(min=0).mean()
    score_loss = functional.mse_loss(masks.scores, torch.stack(true_ious)) + stuck
    return {"mask": torch.stack(errors).mean(), "score": score_loss}
