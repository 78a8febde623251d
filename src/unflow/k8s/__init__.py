"""The server on Kubernetes: its manifests, its status and a dump for post-mortems."""
