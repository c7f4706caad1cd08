"""Search for a learning rate and a λ with Optuna, which prunes the trials that fall behind.

pip install optuna
python search_optuna.py
"""

import optuna

import apex

SETTINGS = {"stop.env_steps": 8000, "stop.eval_return": None}


def objective(trial):
    chosen = {
        "algo.lr": trial.suggest_float("algo.lr", 1e-6, 1e-2, log=True),
        "algo.gae_lambda": trial.suggest_float("algo.gae_lambda", 0.8, 1.0),
    }
    scores = []

    def prune(run):
        if run.evaluation is not None:
            scores.append(run.evaluation["return_mean"])
            trial.report(scores[-1], step=len(scores))
            if trial.should_prune():
                run.stop("pruned")  # Raising TrialPruned here would fail the run.

    result = apex.train("cartpole-ppo", SETTINGS | chosen, callbacks=[prune], local=True, quiet=True)
    trial.set_user_attr("run", str(result.out))
    if result.reason == "pruned":
        raise optuna.TrialPruned
    return scores[-1]


if __name__ == "__main__":
    study = optuna.create_study(
        direction="maximize",
        sampler=optuna.samplers.TPESampler(seed=0),
        pruner=optuna.pruners.MedianPruner(n_startup_trials=1, n_warmup_steps=2),
    )
    study.enqueue_trial({"algo.lr": 2e-3, "algo.gae_lambda": 0.9})  # The preset's, as the one to beat.
    study.optimize(objective, n_trials=4)
    print(study.best_params, study.best_value, study.best_trial.user_attrs["run"])
