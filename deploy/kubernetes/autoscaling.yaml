# Scales on the group's lag in the queries topic. More replicas do not learn labels any faster.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: stream-nb
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: StatefulSet, name: stream-nb}
  minReplicaCount: 2
  maxReplicaCount: 6  # At most the partitions of the queries topic.
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown: {stabilizationWindowSeconds: 600}
  triggers:
    - type: kafka
      authenticationRef: {name: stream-nb}
      metadata:
        bootstrapServers: kafka.example.com:9093
        consumerGroup: mail
        topic: mail.queries
        # Offsets are committed once a second, so keep this above a second's queries.
        lagThreshold: "20000"
        offsetResetPolicy: earliest
        sasl: scram_sha512
        tls: enable
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: stream-nb
spec:
  secretTargetRef:
    - {parameter: username, name: stream-nb-kafka, key: username}
    - {parameter: password, name: stream-nb-kafka, key: password}
    - {parameter: ca, name: stream-nb-kafka, key: ca.pem}
