"""After the strategy: add prefetches, then cut ops into the tiles that their schedules give."""
