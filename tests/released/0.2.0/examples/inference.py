"""Train, then use the agent as any program would: observations in, actions out.

python inference.py
"""

import gymnasium as gym

import apex

run = apex.train("cartpole", {"stop.eval_return": 200}, local=True).out

agent = apex.load_agent(run)
env = gym.make("CartPole-v1")
obs, _ = env.reset(seed=0)
agent.reset()
total, over = 0.0, False
while not over:
    obs, reward, terminated, truncated, _ = env.step(agent.act(obs))
    total, over = total + reward, terminated or truncated
print(f"return {total}")
