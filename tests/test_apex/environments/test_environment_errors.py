"""What the user reads when an environment cannot be used."""

import gymnasium as gym
import pytest

import apex
from building import planned
from toy_habits import Plain
from toy_spaces import tiny

SILENT = """
from toy_habits import Plain

joints = 3
assert {where!r} != "import" or joints == 4


class Arm(Plain):
    def __init__(self):
        assert {where!r} != "build" or joints == 4

    def take(self, action):
        assert {where!r} != "step" or joints == 4
        assert {where!r} != "later" or self.time < 3 or joints == 4
"""


class Team(Plain):
    action_space = gym.spaces.Tuple([Plain.action_space] * 2)

    def reward(self):
        return [1.0, 0.0]


gym.register("ToyTeam-v0", Team)


@pytest.mark.parametrize("where", ["import", "build", "step", "later"])
def test_an_error_with_no_message_shows_its_line(tmp_path, monkeypatch, where):
    (tmp_path / f"silent_{where}.py").write_text(SILENT.format(where=where))
    monkeypatch.syspath_prepend(tmp_path)
    settings = tiny("dqn", "") | {"env.id": f"silent_{where}:Arm", "faults.restarts": 0}
    with pytest.raises((apex.ConfigError, apex.RunError), match=f"assert '{where}' != \"{where}\"") as raised:
        apex.train(None, settings, out=tmp_path / "run", local=True, quiet=True)
    assert f"silent_{where}.py" in str(raised.value)


@pytest.mark.parametrize("algo", ["auto", "ppo"])
@pytest.mark.filterwarnings("ignore:.*reward returned")
def test_a_list_of_rewards_leads_to_pettingzoo(algo):
    with pytest.raises(apex.ConfigError, match=r"several rewards from step, \[1.0, 0.0\].*PettingZoo"):
        planned({"env.id": "ToyTeam-v0", "algo.name": algo})
