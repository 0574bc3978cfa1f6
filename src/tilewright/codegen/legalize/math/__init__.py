"""Elementary functions as straight-line arithmetic, which vectorizes lane by lane and needs no library."""
