# Learns from recordings of good play beside live steps, in the environment that they name (needs data.path and the data extra)
algo:
  imitation: 1
stop:
  env_steps: 100_000
