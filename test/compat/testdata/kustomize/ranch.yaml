apiVersion: v1
kind: Namespace
metadata:
  name: staging
---
apiVersion: wildwest.dev/v1
kind: Herd
metadata:
  name: cattle
spec:
  size: 4
