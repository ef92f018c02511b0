"""The parts of the MLflow index. Only `writer` imports MLflow."""
