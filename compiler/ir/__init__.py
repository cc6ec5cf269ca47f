"""The scalar language, the graph, the program, and the recipes of weights."""
