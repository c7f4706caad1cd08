# MDQN on Atari Pong with small frames, sized for a laptop, until a return of 18 (needs the atari extra)
based_on: parts/atari.yaml
env.id: ALE/Pong-v5
env.kwargs.img_height: 44  # The network does a sixth of the work that it does at 84.
env.kwargs.img_width: 44
algo:
  name: mdqn
  hidden: [256]
  lr: 5e-4
  n_step: 5
  target_every: 100
replay:
  capacity: 100_000
  warmup: 20_000
  samples_per_insert: 8
learner:
  batch_size: 64
eval:
  episodes: 4
  every_steps: 25_000
stop:
  eval_return: 18
  env_steps: 2_000_000
