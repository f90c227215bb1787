"""Reading a pool's topics through the log port: shared by workers, clients and operators."""
