# MDQN on LunarLander-v3, for 100,000 steps (needs the box2d extra)
env:
  id: LunarLander-v3
algo:
  name: mdqn
eval:
  every_steps: 10_000
stop:
  env_steps: 100_000
