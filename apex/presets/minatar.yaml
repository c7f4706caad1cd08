# DQN on MinAtar Breakout, for 1,000,000 steps; choose a game with env.id (needs the minatar extra)
env:
  id: MinAtar/Breakout-v1
algo:
  name: dqn
  scale_rewards: false
  hidden: [128]
  lr: {0: 5e-4, 100%: 0}
  n_step: 5
  target_every: 100
replay:
  capacity: 100_000
  warmup: 5000
  beta: 0.4
  samples_per_insert: 4
eval:
  episodes: 16
  every_steps: 50_000
stop:
  env_steps: 1_000_000
