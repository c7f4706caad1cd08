"""Log a run's settings, curves and best agent to MLflow, in a database in the working folder.

pip install mlflow    # or, without its web pages: mlflow-skinny sqlalchemy alembic
python track_mlflow.py
"""

import mlflow

import apex

SETTINGS = {"algo.lr": 2e-3, "stop.env_steps": 4000}
CURVES = ("episode_return", "episode_length", "learner_loss")


def log(run):
    values = {name: run.report[name] for name in CURVES if name in run.report}
    mlflow.log_metrics(values, step=int(run.report["env_steps"]))
    if run.evaluation is not None:
        mlflow.log_metric(
            "eval_return", run.evaluation["return_mean"], step=int(run.report["eval_env_steps"])
        )


if __name__ == "__main__":
    mlflow.set_tracking_uri("sqlite:///mlflow.db")
    mlflow.set_experiment("cartpole")
    with mlflow.start_run() as tracked:
        mlflow.log_params(SETTINGS)
        result = apex.train("cartpole", SETTINGS, callbacks=[log], local=True)
        mlflow.log_artifact(result.out / "config.yaml")
        mlflow.log_artifacts(result.out / "checkpoints" / "best", "agent")
