"""The client's methods, by noun. `Client` has them all."""
