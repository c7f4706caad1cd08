# One sample a minute. In each case only the runs under exp_alerts may fire.
rule_files:
  - alerts.yml
evaluation_interval: 1m

tests:
  - name: learner starved
    interval: 1m
    input_series:
      - {series: 'apex_learner_busy_seconds_total{instance="waiting"}', values: 0+60x20}
      - {series: 'apex_learner_replay_wait_seconds_total{instance="waiting"}', values: 0+40x20}
      - {series: 'apex_learner_updates_total{instance="waiting"}', values: 0+900x20}
      - {series: 'apex_learner_busy_seconds_total{instance="fed"}', values: 0+60x20}
      - {series: 'apex_learner_replay_wait_seconds_total{instance="fed"}', values: 0+20x20}
      - {series: 'apex_learner_updates_total{instance="fed"}', values: 0+900x20}
      - {series: 'apex_learner_updates_total{instance="stopped"}', values: 0+900x3 2700x17}
      - {series: 'apex_learner_busy_seconds_total{instance="warming up"}', values: 0x20}
      - {series: 'apex_learner_replay_wait_seconds_total{instance="warming up"}', values: 0x20}
      - {series: 'apex_learner_updates_total{instance="warming up"}', values: 0x20}
    alert_rule_test:
      - {alertname: ApexLearnerStarved, eval_time: 2m, exp_alerts: []}
      - alertname: ApexLearnerStarved
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: waiting, severity: warning}
            exp_annotations: &starved
              summary: The learner has stopped, or spends most of its time waiting for replay.
              advice: Raise replay.shards if it waits. If it has stopped, see whether steps still arrive.
          - exp_labels: {instance: stopped, severity: warning}
            exp_annotations: *starved

  - name: workers lost
    interval: 1m
    input_series:
      - {series: 'apex_actors_wanted{instance="short"}', values: 4x20}
      - {series: 'apex_actors_alive{instance="short"}', values: 4x5 3x14}
      - {series: 'apex_actors_wanted{instance="replaced once"}', values: 4x20}
      - {series: 'apex_actors_alive{instance="replaced once"}', values: 4x9 3 4x9}
      - {series: 'apex_restarts_total{instance="replaced once", role="worker"}', values: 0x9 1x10}
      - {series: 'apex_actors_wanted{instance="scaled down"}', values: 4x5 2x14}
      - {series: 'apex_actors_alive{instance="scaled down"}', values: 4x5 2x14}
      - {series: 'apex_restarts_total{instance="crashing", role="worker"}', values: 0x4 1+1x15}
      - {series: 'apex_restarts_total{instance="other role", role="shard"}', values: 0+1x20}
    alert_rule_test:
      - {alertname: ApexWorkersLost, eval_time: 7m, exp_alerts: []}
      - alertname: ApexWorkersLost
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: short, severity: warning}
            exp_annotations: &lost
              summary: Workers are missing, or keep being replaced.
              advice: The run's output says why each was lost, or what room it waits for.
          - exp_labels: {instance: crashing, severity: warning}
            exp_annotations: *lost

  - name: ratio off target
    interval: 1m
    input_series:
      - {series: 'apex_learner_samples_per_insert_target{instance="behind"}', values: 8x20}
      - {series: 'apex_learner_steps_due_total{instance="behind"}', values: 0+1000x20}
      - {series: 'apex_learner_steps_trained_total{instance="behind"}', values: 0+6000x20}
      - {series: 'apex_learner_samples_per_insert_target{instance="ahead"}', values: 8x20}
      - {series: 'apex_learner_steps_due_total{instance="ahead"}', values: 0+1000x20}
      - {series: 'apex_learner_steps_trained_total{instance="ahead"}', values: 0+9000x20}
      - {series: 'apex_learner_samples_per_insert_target{instance="near"}', values: 8x20}
      - {series: 'apex_learner_steps_due_total{instance="near"}', values: 0+1000x20}
      - {series: 'apex_learner_steps_trained_total{instance="near"}', values: 0+7600x20}
      - {series: 'apex_learner_samples_per_insert_target{instance="warming up"}', values: 8x20}
      - {series: 'apex_learner_steps_due_total{instance="warming up"}', values: 0x20}
      - {series: 'apex_learner_steps_trained_total{instance="warming up"}', values: 0x20}
      - {series: 'apex_learner_steps_due_total{instance="no target"}', values: 0+1000x20}
      - {series: 'apex_learner_steps_trained_total{instance="no target"}', values: 0+10x20}
    alert_rule_test:
      - {alertname: ApexRatioOffTarget, eval_time: 4m, exp_alerts: []}
      - alertname: ApexRatioOffTarget
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: behind, severity: warning}
            exp_annotations: &ratio
              summary: Steps trained on per step collected are more than 10% off replay.samples_per_insert.
              advice: Look for lost shards, or for permits and batches that take minutes each.
          - exp_labels: {instance: ahead, severity: warning}
            exp_annotations: *ratio

  - name: policy lag
    interval: 1m
    input_series:
      - {series: 'apex_actors_policy_lag{instance="lagging"}', values: 1500x20}
      - {series: 'apex_actors_policy_lag{instance="prompt"}', values: 900x20}
      - {series: 'apex_actors_policy_lag{instance="one spike"}', values: 60x8 50000 60x10}
    alert_rule_test:
      - {alertname: ApexPolicyLagHigh, eval_time: 4m, exp_alerts: []}
      - alertname: ApexPolicyLagHigh
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: lagging, severity: warning}
            exp_annotations:
              summary: Workers act on weights that are more than 1,000 updates old.
              advice: Lower actors.envs, or set or lower replay.samples_per_insert.

  - name: steps dropped
    interval: 1m
    input_series:
      - {series: 'apex_learner_steps_dropped_total{instance="uneven", policy="a"}', values: 0+60x20}
      - {series: 'apex_agent_steps_total{instance="uneven"}', values: 0+1000x20}
      - {series: 'apex_learner_steps_dropped_total{instance="even", policy="a"}', values: 0+40x20}
      - {series: 'apex_agent_steps_total{instance="even"}', values: 0+1000x20}
    alert_rule_test:
      - {alertname: ApexStepsDropped, eval_time: 4m, exp_alerts: []}
      - alertname: ApexStepsDropped
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: uneven, severity: warning}
            exp_annotations:
              summary: PPO drops more than 5% of its steps for their policy lag.
              advice: Some workers are much slower than the rest. Raise algo.max_lag.

  - name: a finding comes and goes
    interval: 1m
    input_series:
      - {series: 'apex_findings{instance="late", kind="no_reward"}', values: 0x4 1x9 0x10}
      - {series: 'apex_findings{instance="late", kind="collapsed"}', values: 0x25}
    alert_rule_test:
      - {alertname: ApexFinding, eval_time: 4m, exp_alerts: []}
      - alertname: ApexFinding
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: late, kind: no_reward, severity: warning}
            exp_annotations:
              summary: "The run has a finding: no_reward."
              advice: apex status gives the evidence, and the key to turn.
      - {alertname: ApexFinding, eval_time: 20m, exp_alerts: []}

  - name: loss not finite
    interval: 1m
    input_series:
      - {series: 'apex_learner_not_finite_total{instance="diverged"}', values: 0x4 1 stale}
      - {series: 'apex_learner_not_finite_total{instance="sound"}', values: 0x30}
      - {series: 'apex_learner_not_finite_total{instance="resumed since"}', values: 1x30}
    alert_rule_test:
      - {alertname: ApexLossNotFinite, eval_time: 4m, exp_alerts: []}
      - alertname: ApexLossNotFinite
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: diverged, severity: critical}
            exp_annotations:
              summary: A loss or a weight was not finite, and the run has ended.
              advice: Resume from its last checkpoint with a lower algo.lr.
      - {alertname: ApexLossNotFinite, eval_time: 25m, exp_alerts: []}
