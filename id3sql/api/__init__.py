"""The functions that users call, and the models that they hold."""
