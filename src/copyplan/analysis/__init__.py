"""What can be proved about a graph: where arrays live, and which nodes depend on each other."""
