# SAC on Pendulum-v1, until a return of -200
env:
  id: Pendulum-v1
algo:
  name: sac
  normalize_obs: false
  hidden: [64, 64]
  lr: 3e-3
  gamma: 0.98
  tau: 0.02
eval:
  episodes: 16  # Returns vary widely with the starting angle.
  every_steps: 1000
stop:
  eval_return: -200
  env_steps: 20_000
