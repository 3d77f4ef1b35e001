"""Changing the shared Spark session's settings for one test."""

from contextlib import contextmanager


@contextmanager
def settings(spark, values):
    for name, value in values.items():
        spark.conf.set(name, value)
    try:
        yield
    finally:
        for name in values:
            spark.conf.unset(name)
