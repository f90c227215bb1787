# Agents mostly wait, so CPU says little. This needs an adapter for the custom metrics API, such as
# prometheus-adapter, that offers these two metrics for each pod.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: drainline-worker}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: drainline-worker}
  minReplicas: 2
  maxReplicas: 8  # The pool's partitions. More workers would stand idle.
  metrics:
    - type: Pods
      pods:
        metric: {name: drainline_running_turns}
        target: {type: AverageValue, averageValue: "700"}  # Of a concurrency of 1,000.
    - type: Pods
      pods:
        metric: {name: drainline_runnable_turns}
        target: {type: AverageValue, averageValue: "100"}
  behavior:
    scaleDown:
      stabilizationWindowSeconds: 600
      policies:
        - {type: Pods, value: 1, periodSeconds: 180}  # One drain at a time.
