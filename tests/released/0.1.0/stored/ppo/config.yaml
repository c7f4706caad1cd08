seed: 0
env:
  id: Pendulum-v1
  kwargs: {}
  wrappers: []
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
  scale_obs: true
  normalize_obs: auto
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
  lstm: 4
  length: 8
views: {}
connectors: []
agents:
  policies: {}
actors:
  count: auto
  envs: 4
replay:
  shards: auto
learner:
  batch_size: 64
  device: auto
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
  every_steps: 10000
  max_steps: 20
checkpoint:
  every_seconds: 60.0
metrics:
  port: null
  every_seconds: 1.0
  window: 100
faults:
  deadline_seconds: 60.0
  restarts: 5
