# DQN on Acrobot-v1, for 100,000 steps
env:
  id: Acrobot-v1
algo:
  name: dqn
  normalize_obs: raw
  hidden: [64, 64]
  lr: {0: 2e-3, 100%: 0}
  n_step: 4
  target_every: 100
replay:
  capacity: 50_000
  samples_per_insert: 32
eval:
  episodes: 32
  every_steps: 10_000
stop:
  env_steps: 100_000
