# MDQN on Atari Pong with small frames, sized for a laptop, until a return of 18 (needs the atari extra)
env:
  id: ALE/Pong-v5
  kwargs:
    repeat_action_probability: 0.0  # As in the `pong` preset.
    full_action_space: false
    frameskip: 4
    maxpool: true
    grayscale: true
    img_height: 44  # The network does a sixth of the work that it does at 84.
    img_width: 44
    stack_num: 1  # views.frames stacks them when they are read, so each is stored once.
    noop_max: 30
    use_fire_reset: false
    episodic_life: false
    reward_clipping: false
    max_num_frames_per_episode: 108_000
views:
  frames: 4
algo:
  name: mdqn
  hidden: [256]
  lr: 5e-4
  lr_schedule: constant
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
  max_steps: 27_000
stop:
  eval_return: 18
  env_steps: 2_000_000
