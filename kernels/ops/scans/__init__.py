"""Ops that run along a series: scans, recurrences and exponential means."""
