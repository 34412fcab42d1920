# Apply in the provider's workspace. The controller needs no grant in any consumer.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: databases
  namespace: default
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: databases-controller
rules:
  # To learn the export's URL.
  - apiGroups: [apis.kcp.io]
    resources: [apiexportendpointslices]
    resourceNames: [databases]
    verbs: [get, list, watch]
  # To work there, on the exported kinds and on what consumers have accepted.
  - apiGroups: [apis.kcp.io]
    resources: [apiexports/content]
    resourceNames: [databases]
    verbs: [get, list, watch, create, update, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: databases-controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: databases-controller}
subjects:
  - {kind: ServiceAccount, namespace: default, name: databases}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: databases-election
  namespace: default
rules:
  # A create cannot be limited by name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [databases]
    verbs: [get, update]
  # A new leader announces itself.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: databases-election
  namespace: default
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: databases-election}
subjects:
  - {kind: ServiceAccount, namespace: default, name: databases}
