# Apply in root:consumer, or through the export at
# /services/apiexport/root:provider/databases/clusters/root:consumer.
apiVersion: example.com/v1
kind: Database
metadata:
  name: orders
  namespace: default
spec:
  engine: postgres
