# Three replicas on an etcd cluster that you run. Set the image, --etcd-servers and
# --external-url, and create three Secrets in the same namespace:
#   warren-tls    tls.crt and tls.key, for the host of --external-url
#   warren-etcd   ca.crt, tls.crt and tls.key, for etcd
#   warren-users  tokens.csv, with an admin: <token>,admin,admin,system:kcp:admin
apiVersion: apps/v1
kind: Deployment
metadata:
  name: warren
spec:
  replicas: 3
  selector:
    matchLabels: {app.kubernetes.io/name: warren}
  template:
    metadata:
      labels: {app.kubernetes.io/name: warren}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: warren}
      containers:
        - name: warren
          image: example.com/warren:v1.2.3
          args:
            - start
            - --root-directory=/data
            - --bind-address=0.0.0.0
            - --secure-port=6443
            - --external-url=https://warren.example.com
            - --tls-cert-file=/etc/warren/tls/tls.crt
            - --tls-private-key-file=/etc/warren/tls/tls.key
            - --token-auth-file=/etc/warren/users/tokens.csv
            - --etcd-servers=https://etcd-0.etcd:2379,https://etcd-1.etcd:2379,https://etcd-2.etcd:2379
            - --etcd-cafile=/etc/warren/etcd/ca.crt
            - --etcd-certfile=/etc/warren/etcd/tls.crt
            - --etcd-keyfile=/etc/warren/etcd/tls.key
            - --shutdown-delay-duration=10s # until the Service has stopped sending new connections
            - --goaway-chance=0.001 # so that clients spread out again after a rollout
          ports:
            - {name: https, containerPort: 6443}
          # A replica answers only once it has read all of etcd.
          startupProbe:
            httpGet: {scheme: HTTPS, port: https, path: /livez}
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {scheme: HTTPS, port: https, path: /livez}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {scheme: HTTPS, port: https, path: /readyz}
            timeoutSeconds: 5
          resources:
            requests: {cpu: "1", memory: 1Gi} # each replica holds all data in memory
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tls, mountPath: /etc/warren/tls, readOnly: true}
            - {name: etcd, mountPath: /etc/warren/etcd, readOnly: true}
            - {name: users, mountPath: /etc/warren/users, readOnly: true}
      volumes:
        - {name: data, emptyDir: {}} # a replica keeps nothing of value here
        - {name: tls, secret: {secretName: warren-tls}}
        - {name: etcd, secret: {secretName: warren-etcd}}
        - {name: users, secret: {secretName: warren-users}}
---
apiVersion: v1
kind: Service
metadata:
  name: warren
  labels: {app.kubernetes.io/name: warren}
spec:
  selector: {app.kubernetes.io/name: warren}
  ports:
    - {name: https, port: 443, targetPort: https}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: warren
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: warren}
