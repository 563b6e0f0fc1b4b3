apiVersion: v1
kind: Service
metadata:
  name: csilink-channel
spec:
  clusterIP: None  # Headless: DNS names every ready pod, and the clients balance over them.
  selector:
    app.kubernetes.io/name: csilink
    app.kubernetes.io/component: channel
  ports:
    - {name: grpc, port: 50052, appProtocol: grpc}
    - {name: metrics, port: 9452}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: csilink-channel
spec:
  replicas: 2
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: csilink
      app.kubernetes.io/component: channel
  template:
    metadata:
      labels: *labels
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9452"
    spec:
      enableServiceLinks: false  # They would be CSILINK_* variables too.
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 35  # A service drains for up to 30 s.
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: channel
          image: csilink
          args: [serve, channel, --host, 0.0.0.0, --threads, "2"]
          ports:
            - {name: grpc, containerPort: 50052}
            - {name: metrics, containerPort: 9452}
          startupProbe:  # A new pod compiles its kernels.
            grpc: {port: 50052}
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe: &probe
            grpc: {port: 50052}
            timeoutSeconds: 5
          livenessProbe: *probe
          resources:
            requests: {cpu: 500m, memory: 256Mi}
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
