# Set the image to your build of the Dockerfile, then:
#   kubectl create secret generic sluice --from-literal=SLUICE_TOKEN=… --from-literal=AMQP_URL=amqp://user:password@broker
#   kubectl apply -f kubernetes.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: sluice
data:
  # Sluice reloads this when it changes.
  sluice.yaml: |
    services:
      - serviceName: prices
        serviceType: QUEUE_LISTENER
        config:
          application:
            amqpServerConnection:
              connectionUrl: $AMQP_URL
            sourceName: prices
            diffusionTopicTemplate: prices/${symbol}
---
apiVersion: v1
kind: Service
metadata:
  name: sluice
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: sluice
  ports:
    - name: http
      port: 8085
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: sluice
spec:
  # More than one needs host.nats.url. Without it each replica has topics of its own, from its share of the messages.
  replicas: 1
  serviceName: sluice
  selector:
    matchLabels:
      app.kubernetes.io/name: sluice
  template:
    metadata:
      labels:
        app.kubernetes.io/name: sluice
    spec:
      automountServiceAccountToken: false
      # Kubernetes would otherwise add SLUICE_* variables for the Service above.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: sluice
          image: sluice
          envFrom:
            - secretRef:
                name: sluice
          ports:
            - name: http
              containerPort: 8085
          # A large store takes a while to load.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: config, mountPath: /etc/sluice, readOnly: true}
            - {name: data, mountPath: /var/lib/sluice}
            # The sockets between the host and its plugins.
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap:
            name: sluice
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 10Gi
