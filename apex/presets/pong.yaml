# DQN on Atari Pong, sized for one machine with a GPU, until a return of 18 (needs the atari extra)
env:
  id: ALE/Pong-v5
  kwargs:
    repeat_action_probability: 0.0  # The paper has no sticky actions. Newer work uses 0.25.
    full_action_space: false
    frameskip: 4
    maxpool: true
    grayscale: true
    img_height: 84
    img_width: 84
    stack_num: 1  # views.frames stacks them when they are read, so each is stored once.
    noop_max: 30
    use_fire_reset: false
    episodic_life: false
    reward_clipping: false  # algo.reward_clip clips them for learning alone, so returns are the game's.
    max_num_frames_per_episode: 108_000
views:
  frames: 4
algo:
  name: dqn
  scale_rewards: false
  scale_obs: true
  hidden: [512]
  lr: 2.5e-4
  n_step: 3
  reward_clip: 1
  max_grad_norm: 40
  target_every: 250
replay:
  capacity: 200_000
  compress: true
  warmup: 20_000
  samples_per_insert: 8
learner:
  batch_size: 128
eval:
  episodes: 4
  every_steps: 100_000
  max_steps: 27_000
stop:
  eval_return: 18
  env_steps: 3_000_000
