apiVersion: apps/v1
kind: Deployment
metadata: {name: drainline-ledger}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/component: ledger}
  template:
    metadata:
      labels: {app.kubernetes.io/component: ledger}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8471"}
    spec:
      containers:
        - name: drainline
          image: drainline
          args: [ledger, $(POOL), --data=/tmp/data, --host=0.0.0.0, --port=8471]
          ports:
            - {name: http, containerPort: 8471}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          resources:
            requests: {cpu: 200m, memory: 256Mi}
            limits: {memory: 1Gi}
