"""Try learning rates with Ray Tune, whose scheduler stops the trials that fall behind.

pip install 'ray[tune]'
python search_ray_tune.py
"""

from pathlib import Path

from ray import tune

import apex

RUNS = Path("runs").absolute()
SETTINGS = {"stop.env_steps": 8000, "stop.eval_return": None}


def trainable(chosen):
    """Tune gives each trial a process, so the run is in local mode."""
    is_stopped = False

    def report(run):
        nonlocal is_stopped
        if run.evaluation is None or is_stopped:
            return
        try:
            tune.report({"return": run.evaluation["return_mean"], "steps": run.report["eval_env_steps"]})
        except SystemExit:  # That is how Tune stops a trial.
            is_stopped = True
            run.stop("stopped by Tune")

    out = RUNS / "tuned" / tune.get_context().get_trial_id()
    apex.train("cartpole-ppo", SETTINGS | chosen, callbacks=[report], out=out, local=True, quiet=True)


if __name__ == "__main__":
    tuner = tune.Tuner(
        trainable,
        param_space={"algo.lr": tune.grid_search([2e-3, 1e-6])},
        tune_config=tune.TuneConfig(
            metric="return",
            mode="max",
            scheduler=tune.schedulers.ASHAScheduler(time_attr="steps", grace_period=4000, max_t=10_000),
        ),
        run_config=tune.RunConfig(storage_path=str(RUNS / "tune"), verbose=0),
    )
    results = tuner.fit()
    best = results.get_best_result()
    print(best.config, best.metrics["return"])
