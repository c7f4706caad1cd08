"""An LSTM over an episode's inputs, and its unrolling from a stored state. See docs/memory.md."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from learner.batch import Batch, Features
from learner.networks.encoder import MEMORY, Shapes, Torso
from learner.settings import AlgoSettings

# From inputs [B, T, ...], which of their rows are present, and the state before them, to outputs
# [B, T, ...] and the state after them.
Recurrent = Callable[[Features, Tensor, Tensor], tuple[Tensor, Tensor]]

_LONGEST_FIRST_MEMORY = 64  # Steps.
_CLOCK_STEPS = (4.0, 16.0, 64.0, 256.0, 1024.0)  # Each hand of the clock runs down in about so many.


def new_lstm(torso: Torso, size: int) -> nn.LSTM:
    """Left padding must hold the state still, and that state is an episode's first: zero.

    Without biases, zero input leaves zero state at zero. One more input, `present`, stands in for the bias.
    """
    return nn.LSTM(torso.size + 1, size, bias=False, batch_first=True)


def run_lstm(
    torso: Torso, lstm: nn.LSTM, obs: Features, present: Tensor, state: Tensor
) -> tuple[Tensor, Tensor]:
    x = torso({name: values.flatten(0, 1) for name, values in obs.items()})
    present = present[..., None].float()
    x = torch.cat([x.reshape(-1, present.shape[1], torso.size) * present, present], dim=2)
    hidden, cell = (part.contiguous() for part in state[None].chunk(2, dim=2))
    x, (hidden, cell) = lstm(x, (hidden, cell))
    return x, torch.cat([hidden[0], cell[0]], dim=1)


def unrolled(network: Recurrent, batch: Batch, burn_in: int) -> Tensor:
    """Warm the stored state on the burn-in, without a gradient, and give the outputs of the rows after it."""
    assert batch.present is not None and batch.state is not None
    state = batch.state
    if burn_in:
        with torch.no_grad():
            early = {name: values[:, :burn_in] for name, values in batch.obs.items()}
            _, state = network(early, batch.present[:, :burn_in], state)
    return network(after_burn_in(batch.obs, burn_in), batch.present[:, burn_in:], state)[0]


def after_burn_in(obs: Features, burn_in: int) -> Features:
    return {name: values[:, burn_in:] for name, values in obs.items()}


class Memory(nn.Module):
    """Sums up the episode so far, as one more input for the networks that act and that judge.

    Beside the LSTM it has a clock. Where episodes end after a set time, values depend on that most of all,
    and an LSTM that has to count learns little else.

    Attributes:
        size: of the input that it makes.
        state_size: the LSTM's two vectors, and the count of steps.
    """

    clock_steps: Tensor

    def __init__(self, shapes: Shapes, settings: AlgoSettings, size: int) -> None:
        super().__init__()
        self.torso = Torso(shapes, settings.model_copy(update={"hidden": (size,)}))
        self.lstm = new_lstm(self.torso, size)
        self.size = size + len(_CLOCK_STEPS)
        self.state_size = 2 * size + 1
        self.register_buffer("clock_steps", torch.tensor(_CLOCK_STEPS), persistent=False)
        # Its units start out remembering for times from two steps to the longest (Tallec and Ollivier, 2018).
        keeps = torch.linspace(0, math.log(_LONGEST_FIRST_MEMORY), size)
        with torch.no_grad():
            self.lstm.get_parameter("weight_ih_l0")[: 2 * size, -1] = torch.cat([-keeps, keeps])

    def forward(self, obs: Features, present: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        x, remembered = run_lstm(self.torso, self.lstm, obs, present, state[:, :-1])
        steps = state[:, -1:] + present.float().cumsum(dim=1)
        clock = 4 * torch.exp(-steps[..., None] / self.clock_steps) - 2
        x = torch.cat([nn.functional.layer_norm(x, x.shape[-1:]), clock], dim=2)
        return x, torch.cat([remembered, steps[:, -1:]], dim=1)

    def with_clock(self, state: Tensor, steps: Tensor) -> Tensor:
        """The state, as after so many steps of its episode."""
        return torch.cat([state[:, :-1], steps[:, None].float()], dim=1)

    def step(self, obs: Features, state: Tensor) -> tuple[Features, Tensor]:
        """For acting: the inputs [N, ...] with the memory among them, and the next state."""
        row = {name: values[:, None] for name, values in obs.items() if name in self.torso.names}
        x, state = self(row, torch.ones_like(state[:, :1]), state)
        return obs | {MEMORY: x[:, 0]}, state
