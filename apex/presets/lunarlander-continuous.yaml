# SAC on LunarLanderContinuous-v3, for 100,000 steps (needs the box2d extra)
env:
  id: LunarLanderContinuous-v3
algo:
  name: sac
  hidden: [64, 64]
  lr: 2e-3
  gamma: 0.995
  n_step: 10
  tau: 0.02
replay:
  samples_per_insert: 32
eval:
  every_steps: 10_000
stop:
  env_steps: 100_000
