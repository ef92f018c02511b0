"""What the Snakefile and the commands share. Nothing here imports torch or MLflow."""
