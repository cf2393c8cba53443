"""Find out which GPUs Slurm or Kubernetes has given to which job, without asking a controller or an API server."""
