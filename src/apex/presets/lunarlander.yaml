# DQN on LunarLander-v3, for 100,000 steps (needs the box2d extra)
env:
  id: LunarLander-v3
algo:
  name: dqn
  normalize_obs: false
  n_step: 5
replay:
  capacity: 50_000
stop:
  env_steps: 100_000
