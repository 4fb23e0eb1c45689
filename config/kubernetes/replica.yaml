# What both Deployments have. A field that is set here wins over api.yaml and worker.yaml.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: quantd
          image: quantd
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          envFrom:
            - secretRef:
                name: quantd
          env:
            # Under the volume's size, so that a large input is refused and no pod is evicted.
            - name: QUANTD_MAX_DISK
              value: 36GiB
          ports:
            - name: http
              containerPort: 8080
          # A replica waits 30 s for its database, and as long for its store, before it gives up.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          # Not /readyz: a restart would not bring back the database, and would lose running jobs.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests:
              ephemeral-storage: 41Gi # the volume and the log
            limits:
              ephemeral-storage: 41Gi
          volumeMounts:
            - name: scratch
              mountPath: /data
      volumes:
        - name: scratch
          emptyDir:
            sizeLimit: 40Gi
