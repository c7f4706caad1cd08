seed: 0
env:
  id: CartPole-v1
  kwargs: {}
  wrappers: []
algo:
  name: r2d2
  gamma: 0.99
  lr: 0.001
  lr_schedule: constant
  n_step: 5
  reward_clip: null
  hidden: [8]
  layer_norm: true
  max_grad_norm: 10.0
  encoder: null
  scale_obs: true
  normalize_obs: auto
  double: true
  dueling: true
  target_every: 50
  epsilon: 0.4
  epsilon_spread: 7.0
  lstm: 4
  length: 16
  burn_in: 4
  overlap: null
  priority_max_share: 0.9
  rescale_values: true
views:
  last_actions: 1
connectors: []
agents:
  policies: {}
actors:
  count: auto
  envs: 4
replay:
  shards: auto
  capacity: 1000
  warmup: 100
  prioritized: true
  alpha: 0.9
  beta: 0.6
  sampling: independent
  samples_per_insert: 4.0
learner:
  batch_size: 2
  device: auto
  prefetch: auto
  threads: auto
  pinned: false
  cuda_graph: false
  tf32: false
stop:
  env_steps: 400
  seconds: null
  eval_return: null
eval:
  episodes: 2
  every_steps: 5000
  max_steps: 20
checkpoint:
  every_seconds: 60.0
  replay: true
metrics:
  port: null
  every_seconds: 1.0
  window: 100
faults:
  deadline_seconds: 60.0
  restarts: 5
