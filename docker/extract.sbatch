#!/bin/bash
# One shard for each task of an array from 0. Its size may differ from one submission to the next.
#   sbatch --array=0-15 docker/extract.sbatch --videos /data/videos --workspace /data/workspace
#SBATCH --job-name=untrimmed
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=12
#SBATCH --mem=32G
#SBATCH --time=12:00:00
#SBATCH --requeue
set -euo pipefail

# To repeat some tasks alone, name the whole array's size: SHARDS=16 sbatch --array=3,7 ...
exec pipeline extract --shard "$SLURM_ARRAY_TASK_ID/${SHARDS:-$SLURM_ARRAY_TASK_COUNT}" "$@"
