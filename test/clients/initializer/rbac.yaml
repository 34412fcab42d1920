# Apply in the workspace that holds the type.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: initializer
  namespace: default
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: project-initializer
rules:
  # Reading the type gives the URL of its waiting workspaces, and initialize opens it.
  - apiGroups: [tenancy.kcp.io]
    resources: [workspacetypes]
    resourceNames: [project]
    verbs: [get, list, watch, initialize]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: project-initializer
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: project-initializer}
subjects:
  - {kind: ServiceAccount, namespace: default, name: initializer}
