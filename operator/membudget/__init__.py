"""A Kubernetes operator that gives workloads a memory-growth budget."""
