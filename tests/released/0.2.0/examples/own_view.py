"""Give the network an input of your own: here, the velocities that the environment hides.

python own_view.py
"""

import apex


@apex.view(columns=["obs"], rows=2)
def velocity(past):
    """`past["obs"]` is [N, 2, ...]: the previous observation and the current one."""
    change = (past["obs"][:, 1] - past["obs"][:, 0]) / 0.02  # CartPole's steps are 20 ms.
    return change * (past["step"] > 0)[:, None]  # Before the first row there is only padding.


if __name__ == "__main__":
    hidden = {"apex.wrappers:keep_observations": {"indices": [0, 2]}}
    settings = {"env.wrappers": [hidden], "views.velocity": "own_view:velocity", "stop.eval_return": 200}
    result = apex.train("cartpole", settings, local=True)
