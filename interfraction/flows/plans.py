"""Plans, prepared for their scans."""

from functools import lru_cache

from interfraction.db.work import PlanInputs
from interfraction.dicom.rtstruct import read_rtstruct
from interfraction.dicom.series import read_series
from interfraction.dicom_node.archive import read_archived
from interfraction.imaging.device import pick_device
from interfraction.pipeline.plan import Plan, prepare_plan
from interfraction.protocols import load_protocols
from interfraction.settings import Home


@lru_cache(maxsize=2)
def prepared(home: Home, inputs: PlanInputs) -> Plan:
    series = read_series(read_archived(home, digest) for digest in inputs.ct)
    rtstruct = read_rtstruct(read_archived(home, inputs.structure_set))
    protocols = load_protocols(home.protocols).values()
    return prepare_plan(series, rtstruct, protocols, pick_device(home.settings.device), dict(inputs.organ_choices))
