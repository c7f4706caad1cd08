# SAC on HalfCheetah-v5 with the paper's settings, for 1,000,000 steps (needs the mujoco extra)
env:
  id: HalfCheetah-v5
algo:
  name: sac
  scale_rewards: false
  normalize_obs: false
  lr: 3e-4
  tau: 0.005
replay:
  warmup: 10_000
  samples_per_insert: 256
learner:
  batch_size: 256
eval:
  every_steps: 20_000
stop:
  env_steps: 1_000_000
