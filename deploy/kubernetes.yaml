# A cluster from the Dask operator, in your current kubectl context. Needs the [kubernetes] extra.
kind: kubernetes
image: null             # required: deploy/Containerfile, built and pushed to your registry
namespace: default
workers: 8              # pods of one core each
memory: 2GB             # of each pod
service_account: null   # one that may read and write your buckets
secrets: []             # or Secrets whose keys become environment variables
wait: 15m               # give up after this long without a worker
