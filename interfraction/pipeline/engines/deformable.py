"""The default method: our own deformable registration."""

from interfraction.pipeline.contour_engine import ContourEngine, RegistrationInputs
from interfraction.pipeline.hybrid import Deformed, deform


class DeformableEngine(ContourEngine):
    """This is the plan-only engine, or the hybrid engine when segmentation priors guide it."""

    def register(self, inputs: RegistrationInputs) -> Deformed:
        """Return the deformation with its uncertainty."""
        return deform(inputs)
