apiVersion: v1
kind: Service
metadata:
  name: stream-nb
  labels: {app.kubernetes.io/name: stream-nb}
spec:
  clusterIP: None
  publishNotReadyAddresses: true  # A replica that is catching up has metrics too.
  selector: {app.kubernetes.io/name: stream-nb}
  ports:
    - {name: http, port: 9464, targetPort: http}
