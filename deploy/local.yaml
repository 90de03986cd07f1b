# Worker processes on this machine. They and the dashboard listen on loopback only.
kind: local
workers: null   # default: one a core, as far as memory allows 2 GB each
memory: null    # of each worker, such as 4GB; default: an equal share
