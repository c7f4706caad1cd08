"""A run's findings and their evidence, as a checkpoint holds them. Reading one must not import Gymnasium."""

from pydantic import BaseModel, ConfigDict


class Returns(BaseModel):
    """Samples of episodes' returns, oldest first. A checkpoint holds them as they are.

    Attributes:
        first: of training episodes that began before the first update.
        random: of the latest training episodes in which nearly every action was random.
        later: of the latest other training episodes. There have been `later_count` in all.
        extremes: the lowest and the highest return that any agent has had in training.
        is_one_side: the agents win and lose together, so their mean return says how well they play.
        has_changed: a callback has called the training environments, as a curriculum does.
        evaluations: of each of the latest evaluations.
        top_evaluation: of the one with the highest mean.
        random_baseline: of `random` in `eval.baselines`.
    """

    model_config = ConfigDict(ser_json_inf_nan="constants")

    first: list[float] = []
    random: list[float] = []
    later: list[float] = []
    later_count: int = 0
    extremes: tuple[float, float] | None = None
    is_one_side: bool = True
    has_changed: bool = False
    evaluations: list[list[float]] = []
    first_evaluation: list[float] = []
    top_evaluation: list[float] = []
    random_baseline: list[float] = []


class SavedFindings(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")

    texts: dict[str, str] = {}
    said: tuple[str, ...] = ()
    said_to_be_over: tuple[str, ...] = ()
    largest_reward: float = 0.0
    returns: Returns | None = None
