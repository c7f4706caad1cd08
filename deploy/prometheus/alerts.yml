# Test with: promtool test rules alerts_test.yml
groups:
  - name: apex
    rules:
      - alert: ApexLearnerStarved
        expr: >
          rate(apex_learner_replay_wait_seconds_total[2m]) / rate(apex_learner_busy_seconds_total[2m]) > 0.5
          or (rate(apex_learner_updates_total[2m]) == 0 and apex_learner_updates_total > 0)
        for: 3m
        labels:
          severity: warning
        annotations:
          summary: The learner has stopped, or spends most of its time waiting for replay.
          advice: Raise replay.shards if it waits. If it has stopped, see whether steps still arrive.

      - alert: ApexWorkersLost
        expr: >
          apex_actors_alive < apex_actors_wanted
          or sum without (role) (increase(apex_restarts_total{role="worker"}[10m])) >= 3
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: Workers are missing, or keep being replaced.
          advice: The run's output says why each was lost, or what room it waits for.

      - alert: ApexRatioOffTarget
        expr: >
          abs(
            rate(apex_learner_steps_trained_total[5m]) / rate(apex_learner_steps_due_total[5m])
            / apex_learner_samples_per_insert_target - 1
          ) > 0.1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Steps trained on per step collected are more than 10% off replay.samples_per_insert.
          advice: Look for lost shards, or for permits and batches that take minutes each.

      - alert: ApexPolicyLagHigh
        expr: avg_over_time(apex_actors_policy_lag[2m]) > 1000
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Workers act on weights that are more than 1,000 updates old.
          advice: Lower actors.envs, or set or lower replay.samples_per_insert.

      - alert: ApexStepsDropped
        expr: >
          sum without (policy) (rate(apex_learner_steps_dropped_total[5m]))
          / rate(apex_agent_steps_total[5m]) > 0.05
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: PPO drops more than 5% of its steps for their policy lag.
          advice: Some workers are much slower than the rest. Raise algo.max_lag.

      # The run has weighed the evidence already, so this does not wait.
      - alert: ApexFinding
        expr: apex_findings > 0
        labels:
          severity: warning
        annotations:
          summary: "The run has a finding: {{ $labels.kind }}."
          advice: apex status gives the evidence, and the key to turn.

      # The run ends at once, so this looks back, and goes on firing after its series are gone.
      - alert: ApexLossNotFinite
        expr: increase(apex_learner_not_finite_total[15m]) > 0
        labels:
          severity: critical
        annotations:
          summary: A loss or a weight was not finite, and the run has ended.
          advice: Resume from its last checkpoint with a lower algo.lr.
