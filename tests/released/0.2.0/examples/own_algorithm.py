"""An algorithm in one file: Q-learning that bootstraps from a soft maximum.

python own_algorithm.py
apex train env.id=CartPole-v1 algo.name=own_algorithm:SoftQ algo.softness=0.01      (from this folder)
"""

import torch

import apex


class Settings(apex.AlgoSettings):
    softness: float = 0.1
    """The temperature of the soft maximum. Near zero, this is plain Q-learning."""

    def epsilons(self, count, warming_up):
        return super().epsilons(count, warming_up).clip(min=0.1)


class Greedy(apex.Policy):
    actions = "discrete"

    def __init__(self, spec, settings):
        super().__init__(spec, settings)
        torso = apex.Torso(self.preprocess.shapes, settings)
        self.q = torch.nn.Sequential(torso, torch.nn.Linear(torso.size, self.action_size))

    def decide(self, obs, state, rng):
        return self.q(obs).argmax(dim=1), state, {}


class SoftQ(apex.Algorithm):
    Settings = Settings
    Policy = Greedy
    capturable = True  # `update` changes nothing but tensors, in place, so it may be compiled.

    def __init__(self, policy, settings, rng):
        super().__init__(policy, settings, rng)
        self.target = apex.Target(policy.q)
        self.optimizer = apex.Adam(policy.parameters(), settings.lr, settings.max_grad_norm)

    def update(self, batch):
        softness = self.settings.softness
        with torch.no_grad():
            next_value = softness * (self.target.network(batch.next_obs) / softness).logsumexp(dim=1)
        q = self.policy.q(batch.obs).gather(1, batch.action[:, None])[:, 0]
        td_error = batch.reward + batch.discount * next_value - q
        loss = (batch.weight * td_error.square()).mean()
        self.optimizer.minimize(loss)
        self.target.follow(0.1)
        return td_error.abs(), {"loss": loss}


if __name__ == "__main__":
    result = apex.train("cartpole", {"algo.name": "own_algorithm:SoftQ", "stop.eval_return": 200}, local=True)
