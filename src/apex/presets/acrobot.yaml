# DQN on Acrobot-v1, for 100,000 steps
env:
  id: Acrobot-v1
algo:
  name: dqn
  normalize_obs: false
  hidden: [64, 64]
  gamma: 0.98
  n_step: 10
  target_every: 128
  epsilon: 0.8
replay:
  capacity: 50_000
stop:
  env_steps: 100_000
