# XQC at about the paper's size on Humanoid-v5; choose a task with env.id (needs the mujoco extra and a GPU)
env:
  id: Humanoid-v5
algo:
  name: xqc
  hidden: [512, 512, 512, 512]
  lr: 3e-4
  n_step: 1
  tau: 0.005
replay:
  samples_per_insert: 512
learner:
  batch_size: 256
eval:
  every_steps: 50_000
stop:
  env_steps: 1_000_000
