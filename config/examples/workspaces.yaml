# Apply in root. This makes root:provider and root:consumer.
apiVersion: tenancy.kcp.io/v1alpha1
kind: Workspace
metadata:
  name: provider
spec: {}
---
apiVersion: tenancy.kcp.io/v1alpha1
kind: Workspace
metadata:
  name: consumer
spec: {}
