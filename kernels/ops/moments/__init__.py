"""What windows, segments, ranges, scans and axes share for variances and the other statistics of moments."""
