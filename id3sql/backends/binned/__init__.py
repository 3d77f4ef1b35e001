"""The binned backend: the rows are encoded once, and the kernel counts them."""
