apiVersion: v1
kind: Service
metadata:
  name: csilink-bs
spec:
  clusterIP: None  # Headless: DNS names every ready pod, and the clients balance over them.
  selector:
    app.kubernetes.io/name: csilink
    app.kubernetes.io/component: bs
  ports:
    - {name: grpc, port: 50053, appProtocol: grpc}
    - {name: metrics, port: 9453}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: csilink-bs
spec:
  replicas: 2
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: csilink
      app.kubernetes.io/component: bs
  template:
    metadata:
      labels: *labels
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9453"
    spec:
      enableServiceLinks: false  # They would be CSILINK_* variables too.
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 35  # A service drains for up to 30 s.
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: bs
          image: csilink
          args: [serve, bs, --host, 0.0.0.0, --threads, "2"]
          ports:
            - {name: grpc, containerPort: 50053}
            - {name: metrics, containerPort: 9453}
          startupProbe:  # A new pod compiles its kernels.
            grpc: {port: 50053}
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe: &probe
            grpc: {port: 50053}
            timeoutSeconds: 5
          livenessProbe: *probe
          resources:
            requests: {cpu: 500m, memory: 640Mi}
            limits: {memory: 2Gi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: kernels, mountPath: /var/cache/csilink}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: kernels, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
