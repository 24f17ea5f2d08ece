"""Tables, engine and locks: the only place that knows the SQL dialect."""
