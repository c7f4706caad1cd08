# XQC on Hopper-v5, for 100,000 steps (needs the mujoco extra)
env:
  id: Hopper-v5
algo:
  name: xqc
eval:
  every_steps: 10_000
stop:
  env_steps: 100_000
