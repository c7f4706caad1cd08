"""A central critic (MADDPG): each agent acts on what it sees, and one critic judges them together.

python central_critic.py
"""

import numpy as np
import torch
from gymnasium.spaces import Box
from pettingzoo import ParallelEnv

import apex

AGENTS = ["left", "right"]


class Balance(ParallelEnv):
    """Each agent sees only its own load. Both lose the square of what their pushes leave of the total."""

    metadata, possible_agents = {}, AGENTS

    def observation_space(self, agent):
        return Box(-1, 1, (1,))

    action_space = observation_space

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.agents, self.time = list(AGENTS), 0
        return self.new_loads(), {}

    def step(self, actions):
        reward = -((sum(self.loads.values()) - sum(actions.values())) ** 2)
        self.time += 1
        self.agents = self.agents if self.time < 10 else []
        return self.new_loads(), *(
            dict.fromkeys(AGENTS, item) for item in (reward, False, not self.agents, {})
        )

    def new_loads(self):
        self.loads = {agent: self.rng.uniform(-0.8, 0.8, 1) for agent in AGENTS}
        return self.loads


def network(inputs):
    return torch.nn.Sequential(torch.nn.Linear(inputs, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1))


class Actor(apex.Policy):
    actions = "box"

    def __init__(self, spec, settings):
        super().__init__(spec, settings)
        self.push = network(1).append(torch.nn.Tanh())

    def decide(self, obs, state, rng):
        action = self.push(obs["obs"])
        if rng is not None:
            action = (action + torch.from_numpy(rng.normal(0, 0.3, action.shape)).float()).clamp(-1, 1)
        return action, state, {}


class CentralCritic(apex.Algorithm):
    Policy = Actor

    def __init__(self, policy, settings, rng):
        super().__init__(policy, settings, rng)
        self.critic = network(2 * len(AGENTS))
        self.target = apex.Target(self.critic)
        self.critic_optimizer = apex.Adam(self.critic.parameters(), settings.lr)
        self.actor_optimizer = apex.Adam(policy.parameters(), settings.lr / 3)

    def update(self, batch):
        def value(critic, obs, action):  # [items, agents, 1] twice, to [items]
            return critic(torch.cat([obs, action], dim=2).flatten(1))[:, 0]

        team = batch.joint.batches[batch.joint.policy]
        obs, next_obs = team.obs["obs"], team.next_obs["obs"]
        with torch.no_grad():
            next_value = value(self.target.network, next_obs, self.policy.push(next_obs))
            target = team.reward[:, 0] + team.discount[:, 0] * next_value
        td_error = target - value(self.critic, obs, team.action)
        loss = (team.weight[:, 0] * td_error.square()).mean()
        self.critic_optimizer.minimize(loss)
        self.actor_optimizer.minimize(-value(self.critic, obs, self.policy.push(obs)).mean())
        self.target.follow(0.05)
        return td_error.abs()[batch.joint.item], {"loss": loss}  # A priority for each agent's sample.


if __name__ == "__main__":
    settings = {
        "env.id": "central_critic:Balance",
        "algo": {"name": "central_critic:CentralCritic", "gamma": 0.5, "n_step": 1, "lr": 0.005},
        "replay.sampling": "synchronized",
        "eval.every_steps": 1000,
        "stop.env_steps": 20_000,
        "stop.eval_return": -0.2,  # Not pushing earns -4.3.
    }
    result = apex.train(None, settings, local=True)
