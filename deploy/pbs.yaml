# Workers as PBS jobs, submitted as they are needed and retired before their wall time.
# Needs the [pbs] extra. Inputs and output must be where every node sees them.
kind: pbs
cores: 2               # of each batch job; each core runs one worker
memory: 4GB            # of each batch job
walltime: "01:00:00"
minimum_jobs: 1
maximum_jobs: 8
queue: null            # default: the site's default queue
account: null
interface: null        # the workers' network, such as ib0
scheduler_interface: null   # the client's; default: the same if it has it, or else its usual one
directives: ["-V"]   # such as ["-V", "-l place=scatter"]
prologue: []           # shell lines to run first, such as ["module load python"]
shared_folder: ~/.cache/leafscape   # seen by every node; holds logs and the throwaway TLS keys
wait: 1h               # give up after this long without a worker
