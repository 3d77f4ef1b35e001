"""Thin wrappers for Spark ML, scikit-learn and MLflow."""
