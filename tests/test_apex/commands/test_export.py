import gymnasium as gym
import numpy as np
import onnxruntime
import pytest

import apex
from apex.checkpoint.agents import load_policy
from apex.export import export
from toy_spaces import Strict, is_legal, leaves, tiny
from toys import Zoo


@pytest.mark.parametrize("algo", ["dqn", "mdqn", "sac", "xqc", "r2d2", "ppo"])
@pytest.mark.slow
def test_the_onnx_file_acts_as_the_agent_with_its_memory_as_inputs_and_outputs(train, tmp_path, algo):
    settings = {
        "algo.name": algo,
        "views": {"frames": 2, "last_actions": 2, "last_rewards": 3},
        "algo.normalize_obs": True,
    } | ({"algo.lstm": 8} if algo == "ppo" else {})
    run = train("Zoo", 100, settings, continuous=algo in ("sac", "xqc")).out
    export(load_policy(run, "best", None), tmp_path / "agent.onnx")

    session, agent = onnxruntime.InferenceSession(tmp_path / "agent.onnx"), apex.load_agent(run)
    names = [output.name.removeprefix("next_") for output in session.get_outputs()[1:]]
    assert ("state" in names) == (algo in ("r2d2", "ppo"))
    dtypes = {"tensor(float)": "f4", "tensor(double)": "f8", "tensor(int64)": "i8", "tensor(uint8)": "u1"}
    memory = {
        port.name: np.zeros([5, *port.shape[1:]], dtypes[port.type])
        for port in session.get_inputs()
        if port.name in names
    }
    envs = gym.vector.SyncVectorEnv([lambda: Zoo(algo in ("sac", "xqc"))] * 5)
    (obs, _), reward = envs.reset(seed=0), np.zeros(5)
    for _ in range(10):
        given = {
            "obs.picture": obs["picture"],
            "obs.pair.0": obs["pair"][0],
            "obs.pair.1": obs["pair"][1],
            "reward": reward.astype("f4"),
        }
        action, *carried = session.run(None, given | memory)
        memory = dict(zip(names, carried, strict=True))
        assert action == pytest.approx(agent.act(obs, reward), abs=1e-4)
        obs, reward, *_ = envs.step(action)


@pytest.mark.slow
@pytest.mark.parametrize(("algo", "action", "outputs"), [
    ("sac", "mixed", ["action.gear", "action.pedals.0", "action.pedals.1"]),
    ("dqn", "numbered", ["action.0", "action.1.0.0"]),
])  # fmt: skip
def test_a_nested_action_has_an_output_for_each_leaf(tmp_path, algo, action, outputs):
    apex.train(None, tiny(algo, "Strict", action=action), out=tmp_path, local=True, quiet=True)
    export(load_policy(tmp_path, "best", None), tmp_path / "agent.onnx")
    session, env = onnxruntime.InferenceSession(tmp_path / "agent.onnx"), Strict(action=action)
    assert sorted(output.name for output in session.get_outputs()) == outputs
    obs, _ = env.reset()
    expected = leaves(env.action_space, apex.load_agent(tmp_path).act(obs))
    for found, (space, part) in zip(session.run(None, {"obs": obs[None]}), expected, strict=True):
        assert is_legal(space, found[0])
        assert found[0] == pytest.approx(part, abs=1e-4)


@pytest.mark.parametrize(
    ("settings", "name"),
    [({"views.own": "toys:recent_sums"}, "own"), ({"connectors": ["toys:flipped"]}, "toys:flipped")],
)
def test_numpy_code_is_refused_by_name(train, tmp_path, settings, name):
    with pytest.raises(apex.ConfigError, match=f"{name} .*numpy code"):
        export(load_policy(train("Bit", 16, settings).out, "best", None), tmp_path / "agent.onnx")
    assert not (tmp_path / "agent.onnx").exists()


@pytest.mark.slow
def test_a_nan_passes_through_the_model_where_the_agent_refuses_it(tmp_path):
    apex.train(None, tiny("sac", "Strict", action="mixed"), out=tmp_path, local=True, quiet=True)
    export(load_policy(tmp_path, "best", None), tmp_path / "agent.onnx")
    obs = np.nan * Strict(action="mixed").reset()[0]
    session = onnxruntime.InferenceSession(tmp_path / "agent.onnx")
    gear, pedal = session.run(["action.gear", "action.pedals.0"], {"obs": obs[None]})
    assert np.isfinite(gear).all() and np.isnan(pedal).all()
    with pytest.raises(ValueError, match="not finite"):
        apex.load_agent(tmp_path).act(obs)
