"""The config sections that learning owns."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, field_serializer, field_validator, model_validator

from apex_plumbing.objects import ImportPath
from apex_plumbing.schedule import Schedule, read_schedule, write_schedule
from apex_plumbing.sections import Fraction, Section, between, or_auto, positive, whole
from learner.adaptive_exploration import AdaptiveExploration
from learner.exploration import Exploration
from replay_service.data.spec import Spec
from replay_service.data.window import Window
from replay_service.settings import NStep

# For each value of `algo.normalize_obs`: whether vectors and unbounded images are standardised, and what
# maps a bounded image to [0, 1]. With None, nothing is scaled by its bounds, not even a vector.
OBS_SCALINGS: dict[bool | str, tuple[bool, Literal["largest", "bounds"] | None]] = {
    "auto": (True, "largest"),
    True: (True, "largest"),
    False: (False, "largest"),
    "image_bounds": (True, "bounds"),
    "bounds": (False, "bounds"),
    "raw_images": (True, None),
    "raw": (False, None),
}

Switch = Annotated[bool | Literal["auto"], or_auto("true or false")]
Width = Annotated[int, whole(2**16)]
Layers = Annotated[tuple[Width, ...], Field(max_length=1000)]
Steps = Annotated[int, whole(100_000)]
Positive = Annotated[float, positive(1e12)]
LearningRate = Annotated[float, positive(1e30)]
_ObsScaling = Annotated[
    bool | Literal["auto", "bounds", "image_bounds", "raw", "raw_images"],
    or_auto("true, false, bounds, image_bounds, raw or raw_images"),
]
_Blocks = Annotated[Annotated[int, whole(10_000)] | Literal["auto"], or_auto("from 1 to 10,000")]
_Threads = Annotated[Annotated[int, whole(1024)] | Literal["auto"], or_auto("from 1 to 1,024")]


class LearnerSettings(Section):
    """The `learner` section."""

    batch_size: Annotated[int, whole(2**22)] = 128
    """The number of transitions in an update. With an LSTM under replay, it is the number of sequences."""
    count: Annotated[int, whole(1024)] = 1
    """The number of learners that share each batch, each with a GPU of its own if there are any. It is for
    large networks. See docs/learners.md."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where the learner trains. `auto` takes a GPU if there is one, and reserves it through Ray."""
    prefetch: _Blocks = "auto"
    """The number of batches that the learner fetches from replay in one call. `auto` takes up to 64,
    depending on their size and on `replay.samples_per_insert`."""
    threads: _Threads = "auto"
    """The learner's CPU threads. `auto` is 1, or for a large update the cores that the workers leave free, up
    to 8. See docs/compiling.md#threads."""
    compile: Switch = "auto"
    """Runs many updates as one compiled program, or on a GPU as a CUDA graph. `auto` does so when the run
    is long enough to gain. `true` does so at once, and fails with the cause if it cannot. See
    docs/compiling.md."""
    precision: Literal["auto", "float32", "tf32", "bfloat16"] = "auto"
    """The number format of large matrix products, and of nothing else. `tf32` is for a GPU, and covers its
    convolutions and LSTMs too. See docs/compiling.md#precision."""
    pinned: Switch = "auto"
    """Copies batches to a GPU through pinned memory. `auto` checks that this works before it trusts it. See
    docs/gpu.md#the-learner."""


@dataclass(frozen=True)
class OnPolicy:
    """Asks for each step once, oldest first, instead of replay.

    Attributes:
        rollout: consecutive steps that an environment takes with one version of the weights.
        max_lag: the most updates between an action and training on it. Older steps are dropped.
    """

    rollout: int
    max_lag: int


@dataclass(frozen=True)
class SplitUnit:
    """What several learners divide between them.

    Attributes:
        rows: each learner's share is a multiple of so many.
        minibatch_key: the setting that sizes minibatches, if the algorithm takes whole batches and splits
            those itself.
    """

    rows: int = 1
    minibatch_key: str | None = None

    @property
    def key(self) -> str:
        """The setting that sizes a gradient step."""
        return f"algo.{self.minibatch_key}" if self.minibatch_key else "learner.batch_size"


class AlgoSettings(Section):
    """The `algo` section. An algorithm extends it with its own keys, and says what it needs."""

    # The keys that what has been learnt depends on, and which `apex resume` therefore cannot change.
    fixed: ClassVar[tuple[str, ...]] = (
        "name",
        "hidden",
        "layer_norm",
        "encoder",
        "normalize_obs",
        "center_images",
    )
    # A warm start needs the same `fixed` keys as the run in `init.run`, except for these. Each only sets
    # where a learnt attribute starts, and maps to that attribute's name. If such a key differs, the
    # attribute starts from it, and is not copied from the other run.
    first_values: ClassVar[dict[str, str]] = {}
    # Whether `replay.hindsight=auto` relabels goals for this algorithm, unless it trains on sequences.
    takes_hindsight: ClassVar[bool] = False
    # Whether it has a critic that is built from `preprocess.critic_shapes`, and so sees privileged inputs.
    has_critic: ClassVar[bool] = False
    # Whether it trains a team's values together, from `batch.joint`.
    has_mixer: ClassVar[bool] = False

    name: ImportPath = "auto"
    """The algorithm: `dqn`, `mdqn`, `sac`, `xqc`, `r2d2`, `ppo`, or your own as `module:Class`. `auto` is
    usually `mdqn` for discrete actions, and `xqc` for continuous ones. See docs/algorithms.md#the-default."""
    gamma: Fraction = 0.99
    """The discount factor."""
    lr: LearningRate = 1e-3
    """The learning rate: Adam's step size. It takes a schedule too, such as `{0: 1e-3, 100%: 0}`: see
    docs/changing.md#schedules. By default it falls under MDQN and XQC: see docs/algorithms.md#mdqn."""
    n_step: NStep = 3
    """The number of rewards that are summed before a value estimate stands in for the rest. Under MDQN,
    an action that is learnt by part makes the default 1."""
    reward_clip: Positive | None = None
    """In training, each reward counts for at most this much, up or down. Reported returns are not clipped."""
    hidden: Layers = (128, 128)
    """The widths of the hidden layers."""
    layer_norm: bool = True
    """Uses layer normalisation in the hidden layers; under XQC, in the actor's alone."""
    max_grad_norm: Positive | None = None
    """Clips the gradient to this norm."""
    encoder: ImportPath | None = None
    """Your own torch module in front of the hidden layers, as `module:Class`. See docs/views.md#encoders."""
    normalize_obs: _ObsScaling = "auto"
    """Standardises vectors and unbounded images by their running mean and variance, which are saved with the
    weights. `auto` does so if there are any; `false` maps bounded vectors to [-1, 1] instead. Bounded images
    go to [0, 1], by each channel's largest value so far. `image_bounds` takes their declared bounds for that,
    and `raw_images` leaves them as they are. `bounds` scales everything by its bounds, and `raw` nothing."""
    center_images: Switch = False
    """Subtracts each pixel's running mean from images that have bounds, so that what moves stands out. `auto`
    does so from 36x36 pixels, unless you set `algo.encoder` or leave images raw. See
    docs/algorithms.md#centred-images."""

    # Any subclass that declares an `epsilon` can give it a schedule too.
    _read_schedules = field_validator("lr", "epsilon", mode="wrap", check_fields=False)(read_schedule)
    _write_schedules = field_serializer("lr", "epsilon", check_fields=False)(write_schedule)

    @model_validator(mode="after")
    def _epsilon_is_followed(self) -> Self:
        if isinstance(schedule := dict(self).get("epsilon"), Schedule):
            values = set(schedule.points.values())
            ladders = {self._ladder(2, False, top).tobytes() for top in values}
            if len(ladders) == 1 < len(values):
                raise ValueError("a schedule for algo.epsilon has no effect: `epsilons` does not follow it")
        return self

    def centers(self, is_large: bool) -> bool:
        """Whether to centre an image. A user's encoder may have been trained on plain pixels."""
        if self.center_images == "auto":
            return is_large and self.encoder is None and OBS_SCALINGS[self.normalize_obs][1] is not None
        return self.center_images

    def chooses_by_part(self, spec: Spec) -> bool:
        """Whether nothing in the policy grows with the combinations of a discrete action's parts."""
        return False

    def window(self) -> Window:
        """What one sample holds."""
        return Window(self.gamma, self.n_step)

    def on_policy(self) -> OnPolicy | None:
        """None trains from replay."""
        return None

    def draws(self) -> tuple[int, ...]:
        """The equal parts of a prioritized batch: drawn by priority (1), evenly (0), or against it (-1)."""
        return (1,)

    def gradient_steps(self, batch_size: int) -> float:
        """Of each network, in one update."""
        return 1

    def split_unit(self) -> SplitUnit:
        return SplitUnit()

    def importance_exponent(self, beta: float) -> float:
        """The exponent of the importance weights, given `replay.beta`."""
        return beta

    def epsilons(self, count: int, warming_up: bool) -> np.ndarray:
        """The chance of a random action in each of all the workers' `count` environments."""
        return np.full(count, float(warming_up))

    def explorer(self) -> Exploration:
        """What the driver asks for each environment's exploration. It follows `epsilons`.

        If a user's settings have an `epsilon`, then `epsilons` sees its value of the moment.
        """
        return Exploration(self._ladder, dict(self).get("epsilon"), dict(self).get("search_epsilon"))

    def at_start(self) -> Self:
        """With each schedule's first value in its place, so that an algorithm gets plain numbers."""
        firsts = {key: float(value) for key, value in self if isinstance(value, Schedule)}
        return self.model_copy(update=firsts)

    def _ladder(self, count: int, warming_up: bool, epsilon: float | None) -> np.ndarray:
        settings = self if epsilon is None else self.model_copy(update={"epsilon": epsilon})
        return settings.epsilons(count, warming_up)

    def unused(self, prioritized: bool) -> dict[str, str]:
        """The keys that cannot apply under these settings, each with the key that rules it out."""
        return {}


class ValueSettings(AlgoSettings):
    """What the built-in algorithms that learn action values from replay have in common."""

    fixed = (*AlgoSettings.fixed, "scale_rewards")
    takes_hindsight = True

    scale_rewards: bool = True
    """Learns the same from rewards in any unit and at any level, and caps a wild one. Replay and all reported
    returns keep the environment's. See docs/algorithms.md#rewards."""
    imitation: Annotated[float, between(0, 1e6)] = 0.0
    """The weight of a pull towards the actions in `data.path`. Offline, its default is 1."""


class SequenceSettings(ValueSettings):
    """How sequences are cut for an LSTM that is trained from replay."""

    length: Steps = 16
    """The number of steps in a sequence that are trained on."""
    burn_in: Annotated[int, whole(100_000, least=0)] = 4
    """The number of steps before those, which only warm up the stored LSTM state."""
    overlap: Annotated[int, whole(100_000, least=0)] | None = None
    """The number of steps that neighbouring sequences share. `null` is half of `algo.length`."""

    @model_validator(mode="after")
    def _sequences_advance(self) -> Self:
        if self.overlap is not None and self.overlap >= self.length:
            raise ValueError(f"algo.overlap ({self.overlap}) should be below algo.length ({self.length})")
        return self

    def window(self) -> Window:
        overlap = self.length // 2 if self.overlap is None else self.overlap
        return Window(self.gamma, self.n_step, self.length, self.burn_in, self.length - overlap)


class ModernSettings(SequenceSettings):
    """What the two default algorithms have beside their own keys: adaptive exploration, and a memory."""

    exploration: Literal["auto", "random", "deep"] = "auto"
    """`random` takes random actions, or adds noise. `deep` also seeks out what has not been seen, and `auto`
    does so once a run stalls. See docs/exploration.md."""
    lstm: Width | None = None
    """The width of an LSTM, which gives the agent and its critics a memory. `null` has none. See
    docs/memory.md."""

    def explorer(self) -> Exploration:
        has_users_rates = not type(self).epsilons.__module__.startswith("learner.")
        if self.exploration == "random" or (self.exploration == "auto" and has_users_rates):
            return super().explorer()
        rates = dict(self).get("epsilon"), dict(self).get("search_epsilon")
        return AdaptiveExploration(self._ladder, *rates, is_always_deep=self.exploration == "deep")

    def window(self) -> Window:
        return super().window() if self.lstm else Window(self.gamma, self.n_step)

    def unused(self, prioritized: bool) -> dict[str, str]:
        return (
            {} if self.lstm else dict.fromkeys(["algo.length", "algo.burn_in", "algo.overlap"], "algo.lstm")
        )
