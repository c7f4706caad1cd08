# One image for every node, since nodes must agree on Ray's version and on Python's to the patch.
# From the repository's root:
#   docker build -f deploy/Dockerfile -t apex-rl:0.2.0 .
FROM python:3.11-slim

# KubeRay's health probes call wget.
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/*

# Extras of pyproject.toml, such as "[box2d,mujoco]".
ARG EXTRAS=""
COPY pyproject.toml constraints.txt README.md /opt/apex-rl/
COPY apex /opt/apex-rl/apex
COPY apex_plumbing /opt/apex-rl/apex_plumbing
COPY actors /opt/apex-rl/actors
COPY learner /opt/apex-rl/learner
COPY replay_service /opt/apex-rl/replay_service
RUN pip install --no-cache-dir -c /opt/apex-rl/constraints.txt "/opt/apex-rl${EXTRAS}"

# KubeRay runs plain `ray start`, whose head asks cloud metadata addresses unless it finds this file.
RUN useradd --create-home --uid 1000 apex \
    && install -d -o apex -g apex /runs \
    && echo '{}' > /home/apex/ray_bootstrap_config.yaml
USER 1000
WORKDIR /home/apex
ENV RAY_USAGE_STATS_ENABLED=0 NUMBA_CACHE_DIR=/tmp/numba

CMD ["apex", "--help"]
