# SAC with hindsight replay on PointMaze's U-maze with a sparse reward, until 90% success
env:
  id: gymnasium_robotics:PointMaze_UMaze-v3
algo:
  name: sac
  hidden: [64, 64]
  lr: 3e-3
  gamma: 0.99
  tau: 0.05
  n_step: 5
actors:
  envs: 4  # An episode has 300 steps, and is relabelled only at its end.
replay:
  shards: 2
  samples_per_insert: 32
eval:
  episodes: 50
  every_steps: 10_000
  metric: success  # The ball is at the goal when the episode ends.
stop:
  eval_metric: 0.9
  env_steps: 100_000
