# The ranks of `mpiexec -n 34 leafscape run JOB --cluster mpi`: a scheduler, the client, and a
# single-threaded worker on each other rank. Needs the [mpi] extra.
kind: mpi
memory: null      # of each worker, such as 2GB; default: the rank's share of its node
interface: null   # the network that joins the nodes, such as ib0
