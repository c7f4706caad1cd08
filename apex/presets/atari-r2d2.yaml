# R2D2 close to the paper's settings; choose a game with env.id (needs the atari extra, a GPU and many cores)
based_on: parts/atari.yaml
env.kwargs.full_action_space: true
views.last_actions: 1
views.last_rewards: 1
algo:
  name: r2d2
  scale_rewards: false
  hidden: [512]
  layer_norm: false
  normalize_obs: bounds
  lstm: 512
  length: 80
  burn_in: 40
  overlap: 40
  lr: 1e-4
  gamma: 0.997
  n_step: 5
  max_grad_norm: 40
  target_every: 2500
  priority_max_share: 0.9
  rescale_values: true
  search_epsilon: null
replay:
  capacity: 4_000_000
  compress: true
  warmup: 50_000
  alpha: 0.9
  beta: 0.6
  samples_per_insert: 1.5
learner:
  batch_size: 64
  prefetch: 2  # 450 MB a block, once stacked. With one batch, a GPU would wait for a fetch at each update.
eval:
  every_steps: 1_000_000
stop:
  env_steps: 1_000_000_000
