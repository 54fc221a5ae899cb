# Needs the Dask Kubernetes operator, the image from the Dockerfile, and a volume claim named "data".
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: dsub
spec:
  scheduler:
    spec:
      containers:
        - name: scheduler
          image: dsub-dask
          imagePullPolicy: IfNotPresent
          args: [dask, scheduler, --dashboard-address, "127.0.0.1:8787"]
          ports:
            - {name: tcp-comm, containerPort: 8786}
          readinessProbe:
            tcpSocket: {port: tcp-comm}
          resources:
            requests: {cpu: "1", memory: 4G}
          volumeMounts: &mounts
            - {name: data, mountPath: /data}
      volumes: &volumes
        - name: data
          persistentVolumeClaim: {claimName: data}
    service:
      type: ClusterIP
      selector:
        dask.org/cluster-name: dsub
        dask.org/component: scheduler
      ports:
        - {name: tcp-comm, protocol: TCP, port: 8786, targetPort: tcp-comm}
  worker:
    replicas: 8
    spec:
      containers:
        - name: worker
          image: dsub-dask
          imagePullPolicy: IfNotPresent
          args: [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, "2", --memory-limit, 4GB,
                 --dashboard-address, "127.0.0.1:0"]
          resources:
            limits: {cpu: "2", memory: 4G}
          volumeMounts: *mounts
      volumes: *volumes
---
# Whoever reaches a scheduler can run code on its workers, so only the cluster's own pods may.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: dsub
spec:
  podSelector:
    matchLabels: {dask.org/cluster-name: dsub}
  ingress:
    - from:
        - podSelector:
            matchLabels: {dask.org/cluster-name: dsub}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: dask-operator}
