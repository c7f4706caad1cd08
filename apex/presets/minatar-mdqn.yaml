# MDQN on MinAtar Breakout, for 2,000,000 steps; choose a game with env.id (needs the minatar extra)
env:
  id: MinAtar/Breakout-v1
algo:
  name: mdqn
  n_step: 3
  hidden: [128]
  center_images: true
  target_every: 32
replay:
  capacity: 200_000
  warmup: 5000
  samples_per_insert: 4
eval:
  episodes: 16
  every_steps: 100_000
stop:
  env_steps: 2_000_000
