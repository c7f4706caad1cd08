# Hosts that you reach by SSH, for Ray's launcher. Each needs the same Python, to the patch, as python3.
# Put in your addresses, user and key, and from the repository's root:
#   apex cluster up deploy/ray-cluster.yaml
# For a cloud, replace `provider` and add `available_node_types`, as Ray's manual describes.
cluster_name: apex

provider:
  type: local
  head_ip: 192.0.2.10
  worker_ips: [192.0.2.11, 192.0.2.12]

auth:
  ssh_user: ubuntu
  # The launcher copies this key to the head, which starts the workers with it. Make one for the purpose.
  ssh_private_key: ~/.ssh/apex-cluster

# With these equal, the cluster cannot grow, and a run that does not fit is refused at once.
min_workers: 2
max_workers: 2

file_mounts:
  ~/apex-rl/apex: ./apex
  ~/apex-rl/apex_plumbing: ./apex_plumbing
  ~/apex-rl/actors: ./actors
  ~/apex-rl/learner: ./learner
  ~/apex-rl/replay_service: ./replay_service
  ~/apex-rl/pyproject.toml: ./pyproject.toml
  ~/apex-rl/constraints.txt: ./constraints.txt
  ~/apex-rl/README.md: ./README.md

setup_commands:
  - python3 -m venv ~/apex-rl/.venv
  - ~/apex-rl/.venv/bin/pip install -c ~/apex-rl/constraints.txt ~/apex-rl
  # The launcher runs each later command in a login shell, and looks for `ray` on its path.
  - grep -q apex-rl/.venv ~/.bashrc || echo 'export PATH=~/apex-rl/.venv/bin:$PATH' >> ~/.bashrc

# The launcher takes each host for its own: `ray stop` ends every Ray there.
head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
