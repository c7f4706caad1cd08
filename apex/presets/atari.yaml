# Ape-X DQN close to the paper's settings; choose a game with env.id (needs the atari extra, a GPU and many cores)
based_on: parts/atari.yaml
algo:
  name: dqn
  scale_rewards: false
  normalize_obs: image_bounds
  hidden: [512]
  layer_norm: false
  lr: 6.25e-5
  gamma: 0.99
  n_step: 3
  reward_clip: 1
  max_grad_norm: 40
  target_every: 2500
  epsilon: 0.4
  epsilon_spread: 7
  search_epsilon: null
replay:
  capacity: 2_000_000
  compress: true
  warmup: 50_000
  alpha: 0.6
  beta: 0.4
  samples_per_insert: 0.8  # The paper's learner and 360 actors came to this.
learner:
  batch_size: 512
eval:
  every_steps: 1_000_000
stop:
  env_steps: 1_000_000_000
