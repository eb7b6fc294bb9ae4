"""A baseline: rigid registration by Mattes mutual information."""

from dataclasses import replace

from interfraction.imaging.deformation import Deformation
from interfraction.pipeline.contour_engine import ContourEngine, RegistrationInputs
from interfraction.registration.mattes import mattes_rigid


class RigidEngine(ContourEngine):
    """This method moves the planning contours without changing their shape."""

    def register(self, inputs: RegistrationInputs) -> Deformation:
        """Refine the treatment match in six degrees of freedom."""
        matrix = mattes_rigid(inputs.preprocessed, inputs.plan.preprocessed, inputs.match.matrix)
        return replace(inputs.start, rigid=matrix)
