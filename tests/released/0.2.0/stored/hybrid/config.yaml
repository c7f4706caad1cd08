seed: 0
env:
  id: stored_envs:Hybrid
  kwargs: {}
  wrappers: []
  leave_out: []
  action_masks: true
  true_scores: true
algo:
  name: ppo
  gamma: 0.99
  lr: 0.001
  lr_schedule: constant
  reward_clip: null
  hidden: [8]
  layer_norm: false
  max_grad_norm: 0.5
  encoder: null
  scale_obs: auto
  normalize_obs: auto
  center_images: false
  rollout: 8
  max_lag: 2
  epochs: 4
  minibatch_size: 256
  gae_lambda: 0.95
  clip: 0.2
  rho_clip: 1.0
  c_clip: 1.0
  value_weight: 0.5
  entropy_weight: 0.01
  normalize_advantages: true
  initial_std: null
  lstm: null
views: {}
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
data:
  path: null
learner:
  batch_size: 64
  count: 1
  device: auto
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
  every_steps: 10000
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
metrics:
  port: null
  every_seconds: 1.0
  window: 100
  info: []
faults:
  deadline_seconds: 60.0
  restarts: 5
