"""Where a boosted model's rows are kept between rounds: in this process, or as an engine's blocks."""
