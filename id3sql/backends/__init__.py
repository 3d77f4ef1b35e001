"""Where the counts come from. See protocol.py for what training asks of a backend."""
