"""What runs inside the allocation: the driver, one agent for each node, and the rank wrapper."""
