apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - statefulset.yaml
  - service.yaml
  - disruption-budget.yaml
  # Needs KEDA. Without it, remove this line and set the StatefulSet's replicas.
  - autoscaling.yaml
configMapGenerator:
  - name: stream-nb
    files: [worker.toml]
images:
  - name: stream-nb
    newName: registry.example.com/stream-nb
    newTag: 0.1.0
