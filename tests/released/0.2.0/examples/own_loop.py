"""Prioritized n-step Q-learning by hand, on Collector and ReplayBuffer. No Ray is involved.

python own_loop.py
"""

import gymnasium as gym
import torch
from torch import nn

import apex

torch.manual_seed(0)
q = nn.Sequential(nn.Linear(4, 64), nn.LayerNorm(64), nn.ReLU(), nn.Linear(64, 2))
optimizer = torch.optim.Adam(q.parameters(), lr=5e-3)


@torch.no_grad()
def values(obs):
    return q(torch.from_numpy(obs)).numpy()


def greedy(obs):
    return values(obs).argmax(axis=1)


buffer = apex.ReplayBuffer(capacity=2000, n_step=10, gamma=0.99, seed=0)
collector = apex.Collector(gym.make_vec("CartPole-v1", 8), greedy, buffer)
collector.reset(seed=0)
collector.collect(n_step=500, random=True)

for _ in range(800):
    collector.collect(n_step=8, explore=0.1)
    batch = buffer.sample(128)
    target = batch.reward + batch.discount * values(batch.next_obs).max(axis=1)
    td_error = torch.from_numpy(target) - q(torch.from_numpy(batch.obs))[range(len(batch)), batch.action]
    optimizer.zero_grad()
    (torch.from_numpy(batch.weight) * td_error.square()).mean().backward()
    optimizer.step()
    buffer.update_priorities(batch.key, td_error.detach().abs())

evaluator = apex.Collector(gym.make_vec("CartPole-v1", 5), greedy)
evaluator.reset(seed=1000)
final = evaluator.collect(n_episode=10)
print(f"return {final.return_mean:.0f} +/- {final.return_std:.0f}")
