#!/bin/bash
# Runs the client itself as a Slurm job, which in turn submits the workers:
#
#   sbatch deploy/client.sbatch global_maps --cluster slurm --output /scratch/$USER/maps
#
# Activate leafscape's environment first, and run `leafscape fetch` if nodes have no internet.
# If the client reaches its wall time, submit the same command again to resume.
#SBATCH --job-name=leafscape-client
#SBATCH --cpus-per-task=1
#SBATCH --mem=4G
#SBATCH --time=24:00:00
#SBATCH --signal=B:TERM@120

# The workers' jobs must not inherit this job's memory request.
unset SLURM_MEM_PER_NODE SLURM_MEM_PER_CPU SLURM_CPUS_PER_TASK
# exec, so that the warning signal reaches leafscape and it cancels the workers' jobs.
exec leafscape run "$@"
