"""In these losses `shares` are (batch, organ, z, y, x), and `known` says which organs a case has.

An organ that a case has no contour for is unknown there: finding it is neither rewarded nor punished.
"""

from torch import Tensor
from torch.nn import functional

# The loss of a larger patch costs more than its network, and a sample of its voxels says as much.
MOST_VOXELS, SAMPLED_ONE_IN = 200_000, 5


def segmentation_loss(logits: Tensor, shares: Tensor, known: Tensor, as_in_paper: bool = False) -> Tensor:
    """Return one minus the mean soft Dice of the organs, plus cross-entropy unless `as_in_paper`."""
    step = SAMPLED_ONE_IN if shares.shape[2:].numel() > MOST_VOXELS and not as_in_paper else 1
    logits, truth = logits.movedim(1, -1).flatten(1, 3)[:, ::step].mT, shares.flatten(2)[..., ::step].contiguous()
    probabilities, known = logits.float().contiguous().softmax(1), known.float()
    truth = truth / truth.sum(1, keepdim=True).clamp(min=1)
    if as_in_paper:
        truth = (truth > 0.5).float()
    organs = probabilities[:, 1:]
    common, total = (organs * truth).sum(2) * known, (organs.sum(2) + truth.sum(2)) * known
    if as_in_paper:
        return 1 - ((2 * common + 1) / (total + 1) * known).sum() / known.sum().clamp(min=1)
    # Over the batch, since a patch may hold little or nothing of an organ.
    is_there = (truth.sum((0, 2)) > 0).float()
    dice = ((2 * common.sum(0) + 1) / (total.sum(0) + 1) * is_there).sum() / is_there.sum().clamp(min=1)
    elsewhere = probabilities[:, 0] if known.all() else probabilities[:, 0] + (organs * (1 - known[..., None])).sum(1)
    entropy = (truth * (organs + 1e-7).log()).sum(1) + (1 - truth.sum(1)) * (elsewhere + 1e-7).log()
    return 1 - dice - 2 * entropy.mean()


def deeply_supervised_loss(
    logits: Tensor, coarser: list[Tensor], shares: Tensor, known: Tensor, as_in_paper: bool
) -> Tensor:
    """Return the loss plus those of coarser outputs, each of which counts half as much as the one before."""
    loss = segmentation_loss(logits, shares, known, as_in_paper)
    for depth, output in enumerate(coarser, start=1):
        shares = functional.avg_pool3d(shares, shares.shape[2] // output.shape[2])
        loss = loss + segmentation_loss(output, shares, known, as_in_paper) / 2**depth
    return loss


def binary_cross_entropy(logits: Tensor, shares: Tensor, known: Tensor) -> Tensor:
    """Return the cross-entropy of each organ against the background, averaged over the voxels."""
    odds = (logits[:, 1:] - logits[:, :1]).float()
    each = functional.binary_cross_entropy_with_logits(odds, shares, reduction="none").flatten(2).mean(2)
    return (each * known).sum() / len(logits)
