"""The public ops. Each validates its arguments, names one operation, and has its gradient rule nearby."""
