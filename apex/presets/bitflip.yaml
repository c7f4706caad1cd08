# DQN with hindsight replay on flipping 20 bits, until 90% success
env:
  id: apex.environments:BitFlip
  kwargs:
    bits: 20
algo:
  name: dqn
  normalize_obs: false
  hidden: [256]
  lr: 4e-3
  gamma: 0.95
  n_step: 1
  target_every: 16
replay:
  shards: 2
  capacity: 200_000
eval:
  episodes: 100
  every_steps: 2500
  metric: is_success
stop:
  eval_metric: 0.9
  env_steps: 200_000
