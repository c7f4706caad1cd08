# MDQN with a residual network; choose a game with env.id (needs the atari extra and a GPU)
based_on: parts/atari.yaml
env.kwargs.repeat_action_probability: 0.25
algo:
  name: mdqn
  n_step: 3
  encoder: apex:ResidualEncoder
  center_images: true
  hidden: [512]
  lr: {0: 1e-4, 100%: 0}
  gamma: 0.997
  reward_clip: 1
  max_grad_norm: 10
  target_every: 500
replay:
  capacity: 1_000_000
  compress: true
  warmup: 200_000
  alpha: 0.2
  samples_per_insert: 4
learner:
  batch_size: 256
eval:
  every_steps: 1_000_000
stop:
  env_steps: 50_000_000
