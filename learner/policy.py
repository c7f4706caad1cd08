"""A network that acts: raw inputs in, the environment's actions out."""

import math
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from apex_plumbing.process_lock import process_lock
from apex_plumbing.sections import ConfigError
from learner.batch import Features
from learner.networks.actions import ActionDecoder
from learner.networks.choices import BoxChoices, Choices, DiscreteChoices
from learner.networks.encoder import MEMORY
from learner.networks.members import Members
from learner.networks.memory import Memory
from learner.networks.older_weights import completed
from learner.networks.preprocessing import Preprocessing
from learner.networks.reward_scale import RewardScale
from learner.settings import AlgoSettings, ModernSettings, ValueSettings
from replay_service.data.roster import Roster
from replay_service.data.spec import ACTION_MASK, Columns, Spec, random_legal
from replay_service.data.views import Views
from replay_service.messages import Weights


class Policy(nn.Module):
    """Holds all that acting needs, so that weights, checkpoints and exports are complete.

    Attributes:
        actions: the kind of action space that it can take, `discrete`, `box` or `any`.
        action_size: the number of discrete actions, or the dimensions of a continuous one.
        state_size: floats of recurrent state. It starts at zero, and is carried and stored for you.
        epsilon: the chance of a random action under `agent.act(obs, explore=True)`.
        lasting_noise_steps: above 1, `decide` gets a `LastingNoise` in place of its generator.
        explores_by_part: each element of a discrete action is random by itself, with the chance epsilon.
        stored_notes: the notes of `decide` that travel with each step, into `Batch.notes`.
    """

    actions: ClassVar[str]
    state_size = 0
    epsilon = 0.0
    lasting_noise_steps = 1
    explores_by_part = False
    stored_notes: tuple[str, ...] = ()

    def __init__(self, spec: Spec, settings: AlgoSettings) -> None:
        super().__init__()
        if self.actions not in (spec.action.kind, "any"):
            other = "xqc" if spec.action.kind == "box" else "mdqn"
            raise ConfigError(
                f"algo.name: {settings.name} cannot take {spec.action.kind} actions; use {other} or ppo"
            )
        self.settings = settings
        self.action_size = spec.action.size if spec.action.kind == "box" else math.prod(spec.factors)
        self.views = Views(spec)
        self.decode = ActionDecoder(spec)
        self.preprocess = Preprocessing(self.views, settings)

    def decide(
        self, obs: Features, state: Tensor, rng: np.random.Generator | None
    ) -> tuple[Tensor, Tensor, Features]:
        """The action, the next state, and notes on each decision. Greedy without an `rng`."""
        raise NotImplementedError

    def first_priorities(self, batch: Columns) -> np.ndarray | None:
        """New windows' priorities, from their notes and masks. None gives them the highest so far."""
        return None

    def act(
        self, inputs: Columns, state: np.ndarray, rng: np.random.Generator | None
    ) -> tuple[np.ndarray, np.ndarray, Columns]:
        with torch.inference_mode():
            obs = self.preprocess({name: torch.from_numpy(values) for name, values in inputs.items()})
            action, after, notes = self.decide(obs, before := torch.from_numpy(state), rng)
        # An array made from a tensor made from an array keeps both alive, and so on for every step.
        state = state if after is before else after.numpy()
        return action.numpy(), state, {name: note.numpy() for name, note in notes.items()}

    def follow_members(
        self, inputs: Columns, members: np.ndarray, allowed: np.ndarray | None
    ) -> np.ndarray | None:
        """Each row's best action by its member, among any `allowed`. None if no members have come."""
        return None

    def chances_of_change(self, inputs: Columns) -> np.ndarray:
        """[rows, actions]: how likely each action is to change the observation, as far as is known."""
        return np.ones((len(next(iter(inputs.values()))), self.action_size))

    def random_action(self, inputs: Columns, rng: np.random.Generator) -> np.ndarray:
        count = len(next(iter(inputs.values())))
        spec = self.views.spec
        if spec.action.kind == "box":
            return rng.uniform(-1, 1, (count, self.action_size)).astype(np.float32)
        if ACTION_MASK in inputs:
            return random_legal(inputs[ACTION_MASK], spec.factors, rng)
        return (rng.random(count) * self.action_size).astype(np.int64)  # `integers` costs several times more.

    def to_env(self, action: np.ndarray) -> np.ndarray:
        return self.decode.on_arrays(action).astype(self.views.spec.action.dtype)

    def weights(self, version: int) -> Weights:
        arrays = {name: tensor.to("cpu", copy=True).numpy() for name, tensor in self.state_dict().items()}
        return Weights(version, arrays)

    def load(self, weights: Weights) -> None:
        # Arrays from the object store are shared and read-only; torch.tensor copies them.
        saved = {name: torch.tensor(array) for name, array in weights.arrays.items()}
        self.load_state_dict(completed(self, saved))


class ValuePolicy(Policy):
    """The policy of an algorithm that counts rewards in a unit of its own.

    Attributes:
        memory: under `algo.lstm`, it makes one more input.
        shapes, critic_shapes: those of `preprocess`, with that input.
    """

    def __init__(self, spec: Spec, settings: ValueSettings) -> None:
        super().__init__(spec, settings)
        self.reward_scale = RewardScale(settings.window(), settings.scale_rewards)
        size = settings.lstm if isinstance(settings, ModernSettings) else None
        self.memory = Memory(self.preprocess.shapes, settings, size) if size else None
        self.state_size = self.memory.state_size if self.memory else self.state_size
        remembered = {MEMORY: (self.memory.size,)} if self.memory else {}
        self.shapes = self.preprocess.shapes | remembered
        self.critic_shapes = self.preprocess.critic_shapes | remembered
        self._members: list[Members] = []  # At most one. In a list, it stays out of the agent's weights.

    def remember(self, obs: Features, state: Tensor) -> tuple[Features, Tensor]:
        """The inputs that `shapes` describes, and the next state."""
        return self.memory.step(obs, state) if self.memory else (obs, state)

    def new_choices(self) -> Choices:
        spec = self.views.spec
        return BoxChoices(self.action_size) if spec.action.kind == "box" else DiscreteChoices(spec.factors)

    def new_members(self, seed: int) -> Members:
        spec, shapes = self.views.spec, self.preprocess.shapes
        watched = [name for name in spec.observed if name in shapes] if spec.has_one_choice else []
        return Members(shapes, self.new_choices(), seed, watched)

    def follow_members(
        self, inputs: Columns, members: np.ndarray, allowed: np.ndarray | None
    ) -> np.ndarray | None:
        if not self._members:
            return None
        with torch.inference_mode():
            obs = self.preprocess({name: torch.from_numpy(values) for name, values in inputs.items()})
            limits = obs if allowed is None else {ACTION_MASK: torch.from_numpy(allowed)}
            [followed] = self._members
            return followed.choices.best(followed.hopes_by(obs, torch.from_numpy(members)), limits).numpy()

    def chances_of_change(self, inputs: Columns) -> np.ndarray:
        if not self._members or not (changes := self._members[0].changes):
            return super().chances_of_change(inputs)
        with torch.inference_mode():
            obs = self.preprocess({name: torch.from_numpy(values) for name, values in inputs.items()})
            return changes.chances(self._members[0].inputs(obs)).numpy()

    def load(self, weights: Weights) -> None:
        super().load(weights)
        if weights.members:
            self._members = self._members or [self.new_members(seed=0)]
            self._members[0].load_state_dict(
                {key: torch.tensor(part) for key, part in weights.members.items()}
            )


def reward_scale_of(policy: Policy) -> RewardScale | None:
    """The built-in policies have one, which the learner keeps up to date."""
    return next((part for part in policy.children() if isinstance(part, RewardScale)), None)


def acting_policies(policy: type[Policy], roster: Roster, settings: AlgoSettings) -> dict[str, Policy]:
    """Policies that await their weights. Making them leaves torch's global generator as it was."""
    settings = settings.at_start()
    with process_lock(), torch.random.fork_rng(devices=[]):
        return {
            name: policy(spec, settings).eval().requires_grad_(False) for name, spec in roster.specs.items()
        }
