# Ape-X DQN close to the paper's settings; choose a game with env.id (needs the atari extra, a GPU and many cores)
env:
  id: ALE/Breakout-v5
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
  layer_norm: false
  lr: 6.25e-5
  gamma: 0.99
  n_step: 3
  reward_clip: 1
  max_grad_norm: 40
  target_every: 2500
  epsilon: 0.4
  epsilon_spread: 7
replay:
  capacity: 2_000_000
  compress: true
  warmup: 50_000
  alpha: 0.6
  beta: 0.4
  samples_per_insert: 0.8  # The paper's learner and 360 actors came to this.
learner:
  batch_size: 512
eval:
  every_steps: 1_000_000
  max_steps: 27_000
stop:
  env_steps: 1_000_000_000
