seed: 0
env:
  id: MinAtar/Breakout-v1
  kwargs: {}
  wrappers: []
  leave_out: []
  action_masks: true
  true_scores: true
algo:
  name: mdqn
  gamma: 0.99
  lr: 0.002
  lr_schedule: constant
  n_step: 3
  reward_clip: null
  hidden: [2]
  layer_norm: true
  max_grad_norm: null
  encoder: null
  scale_obs: auto
  normalize_obs: auto
  center_images: auto
  scale_rewards: true
  imitation: 0.0
  double: true
  dueling: true
  target_every: 16
  epsilon: 0.9
  epsilon_spread: 50.0
  search_epsilon: null
  munchausen: 0.9
views:
  frames: 2
connectors: []
callbacks: []
agents:
  policies: {}
  fixed: {}
  past: 0.0
actors:
  count: auto
  envs: 4
  threads: 1
replay:
  shards: auto
  capacity: 120
  compress: true
  warmup: 100
  prioritized: true
  alpha: 0.6
  beta: 0.4
  sampling: independent
  samples_per_insert: 4.0
  hindsight: auto
data:
  path: null
learner:
  batch_size: 16
  count: 1
  device: auto
  prefetch: auto
  threads: auto
  compile: auto
  precision: auto
  pinned: auto
  cuda_graph: auto
  tf32: false
init:
  run: null
stop:
  env_steps: 400
  updates: null
  seconds: null
  eval_return: null
eval:
  episodes: 2
  every_steps: 5000
  max_steps: 20
  metric: null
  confirm: true
  opponent: null
  threads: null
  env:
    id: null
    kwargs: {}
    wrappers: null
checkpoint:
  every_seconds: 60.0
  replay: true
metrics:
  port: null
  every_seconds: 1.0
  window: 100
  info: []
faults:
  deadline_seconds: 60.0
  restarts: 5
