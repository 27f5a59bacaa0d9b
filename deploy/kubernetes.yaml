# A pod from which to record one node: see docs/containers.md. Set the node and the image.
apiVersion: v1
kind: Pod
metadata:
  name: hotwait
spec:
  nodeName: NODE
  # The node's processes, and through the first of them its cgroups and its runtime's state.
  hostPID: true
  automountServiceAccountToken: false
  restartPolicy: Never
  terminationGracePeriodSeconds: 1
  tolerations:
    - operator: Exists
  containers:
    - name: hotwait
      image: hotwait
      imagePullPolicy: IfNotPresent
      command: [sleep, infinity]
      securityContext:
        runAsUser: 0
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        # The default profile forbids looking at processes that it doesn't confine.
        appArmorProfile:
          type: Unconfined
        capabilities:
          drop:
            - ALL
          add:
            - BPF # the probes
            - PERFMON # the probes and the clock
            - SYS_PTRACE # other processes' mappings and roots
            - DAC_READ_SEARCH # their files, whoever owns them
            - DAC_OVERRIDE # only for --alloc --jit-attach: another user's .NET diagnostics socket
            - CHECKPOINT_RESTORE # programs that were deleted while they ran
            - SYSLOG # kernel names
      volumeMounts:
        - name: out
          mountPath: /out
  volumes:
    - name: out
      emptyDir: {}
