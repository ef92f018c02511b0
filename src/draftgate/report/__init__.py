"""Views of the evidence: pages, plots and MLflow."""
