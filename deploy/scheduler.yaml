# A scheduler that is running already. `--cluster tcp://HOST:PORT` needs no profile.
kind: scheduler
address: null          # default: DASK_SCHEDULER_ADDRESS
scheduler_file: null   # or the file written by `dask scheduler --scheduler-file`
tls_ca_file: null      # these three for a tls:// address
tls_cert: null
tls_key: null
wait: 2m               # give up after this long without a worker
