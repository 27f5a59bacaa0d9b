# The agent on every node: see docs/install.md. Set the image.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: hotwait-agent
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: hotwait-agent
  template:
    metadata:
      labels:
        app.kubernetes.io/name: hotwait-agent
    spec:
      # The node's processes, and through the first of them its cgroups and its runtime's state.
      hostPID: true
      automountServiceAccountToken: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: hotwait
          image: hotwait
          imagePullPolicy: IfNotPresent
          args:
            - agent
            - --dir=/var/lib/hotwait
            # The kubelet's probes come to the pod's own address, which may be IPv4 or IPv6.
            - "--metrics=[::]:9464"
            - --max-memory=512MiB
            # To send profiles, add these. Without the label, the host would be named as the pod is.
            # - --otlp=http://COLLECTOR:4318
            # - --label=host=$(NODE)
          env:
            - name: NODE
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          ports:
            - name: metrics
              containerPort: 9464
          startupProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 5
            failureThreshold: 24
          readinessProbe:
            httpGet: { path: /healthz, port: metrics }
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 30
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 50m
              memory: 256Mi
            # Above --max-memory, so that the agent acts before the kernel does. There is no limit
            # on CPU: a throttled agent loses samples, and --cpu-budget bounds it already.
            limits:
              memory: 768Mi
          securityContext:
            # Kubernetes gives added capabilities to no other user.
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            # The default profile forbids looking at processes that it doesn't confine.
            appArmorProfile:
              type: Unconfined
            capabilities:
              drop:
                - ALL
              # Where kernel.perf_event_paranoid is above 2, as on Debian, add SYS_ADMIN.
              add:
                - BPF # the probes
                - PERFMON # the probes and the clock
                - SYS_PTRACE # other processes' mappings and roots
                - DAC_READ_SEARCH # their files, whoever owns them
                - CHECKPOINT_RESTORE # programs that were deleted while they ran
                - SYSLOG # kernel names
          volumeMounts:
            - name: history
              mountPath: /var/lib/hotwait
      volumes:
        - name: history
          hostPath:
            path: /var/lib/hotwait
            type: DirectoryOrCreate
