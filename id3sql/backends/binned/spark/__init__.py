"""The binned backend on Spark's executors. It changes no setting of the session."""
