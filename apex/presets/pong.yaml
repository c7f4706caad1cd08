# DQN on Atari Pong, sized for one machine with a GPU, until a return of 18 (needs the atari extra)
based_on: parts/atari.yaml
env.id: ALE/Pong-v5
algo:
  name: dqn
  scale_rewards: false
  normalize_obs: image_bounds
  hidden: [512]
  lr: 2.5e-4
  n_step: 3
  reward_clip: 1
  max_grad_norm: 40
  target_every: 250
replay:
  capacity: 200_000
  compress: true
  warmup: 20_000
  beta: 0.4
  samples_per_insert: 8
learner:
  batch_size: 128
eval:
  episodes: 4
  every_steps: 100_000
stop:
  eval_return: 18
  env_steps: 3_000_000
