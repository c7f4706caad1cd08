# DQN on MountainCar-v0, for 120,000 steps
env:
  id: MountainCar-v0
algo:
  name: dqn
  normalize_obs: false
  hidden: [64, 64]
  lr: {0: 2e-3, 100%: 0}
  n_step: 5
replay:
  capacity: 50_000
eval:
  episodes: 32
stop:
  env_steps: 120_000
