"""A run's counters, as a checkpoint holds them."""

from pydantic import BaseModel, ConfigDict

from apex.metrics.saved_findings import SavedFindings
from replay_service.stats.series import Series


class SavedCounters(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")

    series: list[tuple[Series, float]]
    seconds: float
    unstored: int  # Steps that no shard had reported yet. A resume counts them as lost.
    findings: SavedFindings = SavedFindings()
