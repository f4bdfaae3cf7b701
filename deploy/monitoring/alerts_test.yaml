# promtool test rules alerts_test.yaml
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'stream_nb_drift_alerts_total{job="stream-nb",instance="a"}', values: 0x9 1x60}
      - {series: 'stream_nb_drift_alerts_total{job="stream-nb",instance="b"}', values: 0x9 1x60}
      - {series: 'stream_nb_predictions_total{job="stream-nb"}', values: 0+1000x70}
      - {series: 'stream_nb_labels_total{job="stream-nb"}', values: 0x70}
      - {series: 'stream_nb_dead_letters_total{job="stream-nb"}', values: 0+1x29 30+100x40}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="StreamNBDrift"}', value: 1}]
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 60m
        exp_samples: [{labels: '{alertname="StreamNBDeadLetters"}', value: 1}]
