"""Running the experiments that the notebooks define. Nothing here knows a table, row or claim by name."""

from dotcount.data.own_data import OwnData
from dotcount.experiments.crowd_run import CrowdRun
from dotcount.experiments.object_run import ObjectRun
from dotcount.experiments.study import Study

__all__ = ["CrowdRun", "ObjectRun", "OwnData", "Study"]
