"""What every pass shares: types, constants, index algebra, a builder and the pass driver."""
