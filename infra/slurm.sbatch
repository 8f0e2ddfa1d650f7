#!/usr/bin/env bash
# From the project's folder, with its environment active:
#   sbatch infra/slurm.sbatch all --preset gpu --data photos/
# The arguments are those of `python -m pipeline.run`. Flags of sbatch, such as --gres=gpu:1, outrank these lines.
#SBATCH --job-name=hae
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --gres=gpu:4
#SBATCH --mem=96G
#SBATCH --time=24:00:00
#SBATCH --signal=B:USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append
exec python -m infra.slurm_job "$@"
