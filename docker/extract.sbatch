#!/bin/bash
# One shard for each task of an array. Its size may differ from one submission to the next.
#   sbatch --array=0-15 docker/extract.sbatch --videos /data/videos --workspace /data/workspace
#SBATCH --job-name=untrimmed
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=12
#SBATCH --mem=32G
#SBATCH --time=12:00:00
#SBATCH --requeue
set -euo pipefail

# By the array's bounds, not its count, so that --array=0-15:2 still means sixteenths.
shard=$((SLURM_ARRAY_TASK_ID - SLURM_ARRAY_TASK_MIN))
shards=$((SLURM_ARRAY_TASK_MAX - SLURM_ARRAY_TASK_MIN + 1))
exec pipeline extract --shard "$shard/$shards" "$@"
