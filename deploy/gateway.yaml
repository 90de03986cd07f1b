# An adaptive cluster from a Dask Gateway server. Needs the [gateway] extra here, and the same
# version of leafscape in the workers' image.
kind: gateway
address: null   # default: Dask's own configuration, or DASK_GATEWAY__ADDRESS
auth: null      # basic, jupyterhub or kerberos; default: Dask's own configuration
maximum_workers: 16
options: {}     # what your server offers, such as {image: NAME, worker_memory: 4}
wait: 15m       # give up after this long without a worker
