"""The Spark engine. It uses only what Spark Connect has, and changes no setting."""
