"""Message passing along the edges of a graph, and the softmax of segments."""
