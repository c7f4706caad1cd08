# DQN on CartPole-v1, until a return of 475
env:
  id: CartPole-v1
algo:
  name: dqn
  normalize_obs: false
  hidden: [64, 64]
  lr: 4e-3
  gamma: 0.995
  n_step: 10
  target_every: 8
replay:
  capacity: 2000  # Small on purpose: with 100,000, half of the seeds stall for a long time.
  samples_per_insert: 24
eval:
  every_steps: 1000
stop:
  eval_return: 475
  env_steps: 200_000
