# It needs a secret:
#     kubectl create secret generic drainline-tokens \
#         --from-literal=operator=$(openssl rand -hex 24) --from-literal=client=$(openssl rand -hex 24)
apiVersion: apps/v1
kind: Deployment
metadata: {name: drainline-console}
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/component: console}
  template:
    metadata:
      labels: {app.kubernetes.io/component: console}
    spec:
      containers:
        - name: drainline
          image: drainline
          args:
            - serve
            - $(POOL)
            - --host=0.0.0.0
            - --port=8470
            - --allow-host=drainline-console
            - --allow-host=drainline-console.$(NAMESPACE)
            - --allow-host=drainline-console.$(NAMESPACE).svc
            - --allow-host=drainline-console.$(NAMESPACE).svc.cluster.local
          env:
            - name: NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: DRAINLINE_OPERATOR_TOKEN
              valueFrom: {secretKeyRef: {name: drainline-tokens, key: operator}}
            - name: DRAINLINE_CLIENT_TOKEN
              valueFrom: {secretKeyRef: {name: drainline-tokens, key: client, optional: true}}
          ports:
            - {name: http, containerPort: 8470}
          readinessProbe:
            httpGet: {path: /livez, port: http}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
---
apiVersion: v1
kind: Service
metadata: {name: drainline-console}
spec:
  selector: {app.kubernetes.io/component: console}
  ports:
    - {name: http, port: 8470, targetPort: http}
