# SAC on LunarLanderContinuous-v3, for 200,000 steps (needs the box2d extra)
env:
  id: LunarLanderContinuous-v3
algo:
  name: sac
  hidden: [128, 128]
  n_step: 3
replay:
  samples_per_insert: 32
eval:
  every_steps: 10_000
stop:
  env_steps: 200_000
