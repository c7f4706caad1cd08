# R2D2 on CartPole-v1 with the velocities hidden, until a return of 475
env:
  id: CartPole-v1
  wrappers:
    - apex.wrappers:keep_observations: {indices: [0, 2]}
algo:
  name: r2d2
  lr: 2e-3
  n_step: 20
  target_every: 4
replay:
  capacity: 10_000
  samples_per_insert: 32
eval:
  every_steps: 2000
stop:
  eval_return: 475
  env_steps: 300_000
