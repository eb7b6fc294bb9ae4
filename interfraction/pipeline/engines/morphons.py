"""A baseline: diffeomorphic morphons."""

from interfraction.imaging.deformation import Deformation
from interfraction.pipeline.contour_engine import RegistrationInputs
from interfraction.pipeline.engines.rigid import RigidEngine
from interfraction.registration.morphons import morphons


class MorphonsEngine(RigidEngine):
    """This method deforms the planning CT by matching local phase."""

    def register(self, inputs: RegistrationInputs) -> Deformation:
        """Run morphons from the rigid baseline's alignment."""
        return morphons(inputs.preprocessed, inputs.plan.preprocessed, super().register(inputs))
